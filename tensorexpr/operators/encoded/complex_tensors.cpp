#include "tensorexpr/operators/encoded/complex_tensors.h"

#include <array>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/operators/common/tensor_options.h"
#include "tensorexpr/operators/view/slices.h"
#include "tensorexpr/operators/view/views.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

Layout layoutOfPairs(Layout layout) {
  for (Expr& stride : layout.strides) {
    stride = stride * 2;
  }
  layout.sizes.push_back(indexConstant(2));
  layout.strides.push_back(indexConstant(1));
  return layout;
}

Value viewAsComplex(Call& call) {
  Assumptions& assume = call.assume();
  const Tensor self = call.tensor("self");
  requireComplexPart(self);
  refuseUnless(
      self.rank() > 0 && self.sizes().back().is(2) && assume.holds(eq(self.strides().back(), 1)),
      "the last dimension holds no pairs");
  Exprs counts(self.strides().begin(), self.strides().end() - 1);
  counts.push_back(self.offset());
  for (const Expr& count : counts) {
    refuseUnless(assume.holds(eq(floorMod(count, 2), 0)), "the pairs are not aligned");
  }
  return Value::Encoded{Encoding::Complex, aliasOf(self)};
}

Value viewAsReal(Call& call) {
  return aliasOf(pairsOf(call.get("self")));
}

Value imaginaryPart(Call& call) {
  const Tensor pairs = pairsOf(call.get("self"));
  return selected(pairs, pairs.rank() - 1, indexConstant(1));
}

/// An operator that makes a complex tensor of two real ones, by these formulas for its parts.
Lower ofTwoReals(ElementFormula real, ElementFormula imaginary) {
  return [real = std::move(real), imaginary = std::move(imaginary)](Call& call) {
    const Elementwise op(call, Promotion::FloatOnly, 2);
    for (const Tensor& operand : {op.operand(0), op.operand(1)}) {
      requireComplexPart(operand);
      refuseUnless(operand.dtype() == op.dtype(), "the operands differ in dtype");
    }
    return joinedParts(call.lowering(), {op.compute(real), op.compute(imaginary)});
  };
}

ElementFormula projection(Op function) {
  return [function](const Expr& length, const Expr& angle) {
    return length * apply(function, {angle});
  };
}

}  // namespace

bool isComplex(const Value& value) {
  return value.is<Value::Encoded>() && (value.as<Value::Encoded>().encoding == Encoding::Complex ||
                                        value.as<Value::Encoded>().encoding == Encoding::Conjugate);
}

Tensor pairsOf(const Value& value) {
  const auto& [encoding, pairs] = value.as<Value::Encoded>();
  refuseUnless(encoding == Encoding::Complex, "an argument is a conjugate, or is not complex");
  return pairs;
}

Value::Encoded conjugateOf(const Value& value) {
  refuseUnless(isComplex(value), "an argument is not complex");
  const auto& [encoding, pairs] = value.as<Value::Encoded>();
  return {encoding == Encoding::Complex ? Encoding::Conjugate : Encoding::Complex, aliasOf(pairs)};
}

void requireComplexPart(const Tensor& tensor) {
  refuseUnless(tensor.dtype() == DType::Float32 || tensor.dtype() == DType::Float64,
               "the parts are neither float32 nor float64");
}

TensorType typeOfPairs(TensorType type) {
  Layout layout = layoutOfPairs({std::move(type.sizes), std::move(type.strides)});
  return {type.dtype, type.device, std::move(layout.sizes), std::move(layout.strides)};
}

Tensor standInFor(const Tensor& pairs) {
  Layout layout{.offset = indexConstant(0)};
  for (int64_t dim = 0; dim + 1 < pairs.rank(); ++dim) {
    layout.sizes.push_back(pairs.sizes()[dim]);
    layout.strides.push_back(floorDiv(pairs.strides()[dim], 2));
  }
  // Like an input's, its views are told by their strides alone.
  return Tensor(
      std::make_shared<Storage>(Storage{.device = pairs.device(),
                                        .layout = std::move(layout),
                                        .input = 0,
                                        .contents = Buffer::flat("none", pairs.dtype())}));
}

Tensor pairsViewedAs(const Tensor& pairs, const Tensor& view) {
  Layout layout = layoutOfPairs(view.layout());
  layout.offset = pairs.offset() + view.offset() * 2;
  return pairs.stridedView(std::move(layout));
}

ComplexParts partsOf(Lowering& lowering, const Value& value) {
  refuseUnless(isComplex(value), "an argument is not complex");
  const auto& encoded = value.as<Value::Encoded>();
  const Tensor& pairs = encoded.plain;
  const TensorType type = typeLike(lowering.assume(), standInFor(pairs), pairs.dtype());
  const auto partAt = [&](int64_t position, bool negates) {
    return lowering.compute(type, [&](Exprs indices) {
      indices.push_back(indexConstant(position));
      return negates ? -pairs.at(indices) : pairs.at(indices);
    });
  };
  return {partAt(0, false), partAt(1, encoded.encoding == Encoding::Conjugate)};
}

Value::Encoded joinedParts(Lowering& lowering, const ComplexParts& parts) {
  const Tensor& real = parts.real;
  requireComplexPart(real);
  refuseUnless(!hasNoElements(lowering.assume(), real.sizes()), "the result is empty");
  const int64_t last = real.rank();
  const std::array halves = {unsqueezed(real, last), unsqueezed(parts.imaginary, last)};
  const TensorType type = typeOfPairs({real.dtype(), real.device(), real.sizes(), real.strides()});
  return {Encoding::Complex, lowering.join(type, last, halves)};
}

Operators complexOperators() {
  const auto first = [](const Expr& a, const Expr& /*b*/) { return a; };
  const auto second = [](const Expr& /*a*/, const Expr& b) { return b; };
  return {
      {"aten::view_as_complex", viewAsComplex, OperatorKind::View},
      {"aten::view_as_real", viewAsReal, OperatorKind::View},
      {"aten::imag", imaginaryPart, OperatorKind::View},
      {"aten::_conj", [](Call& call) { return conjugateOf(call.get("self")); }, OperatorKind::View},
      {"aten::complex", ofTwoReals(first, second)},
      {"aten::polar", ofTwoReals(projection(Op::Cos), projection(Op::Sin))},
  };
}

}  // namespace fusewire
