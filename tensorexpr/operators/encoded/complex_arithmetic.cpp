// As in eager, a real operand first becomes complex, and a sum first multiplies by its `alpha`.
// That shows where a part is infinite or a zero.

#include "tensorexpr/operators/encoded/complex_arithmetic.h"

#include <map>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/operators/common/tensor_options.h"
#include "tensorexpr/operators/encoded/complex_tensors.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

struct Complex {
  Expr real;
  Expr imaginary;
};

Complex multiply(const Complex& a, const Complex& b) {
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

/// Smith's method, which scales by the divisor's larger part so that no square overflows.
Complex divide(const Complex& a, const Complex& b) {
  const Expr isWide = ge(absolute(b.real), absolute(b.imaginary));
  const Expr larger = select(isWide, b.real, b.imaginary);
  const Expr smaller = select(isWide, b.imaginary, b.real);
  const Expr ratio = smaller / larger;
  const Expr scale = 1 / (larger + smaller * ratio);
  const Expr real = select(isWide, a.real + a.imaginary * ratio, a.real * ratio + a.imaginary);
  const Expr imaginary = select(isWide, a.imaginary - a.real * ratio, a.imaginary * ratio - a.real);
  const Expr isByZero = isWide & eq(larger, 0);
  return {select(isByZero, a.real * kInfinity, real * scale),
          select(isByZero, a.imaginary * kInfinity, imaginary * scale)};
}

Complex exponential(const Complex& z, Device device) {
  // The length may overflow though its projections do not. Only the CPU allows for that.
  constexpr double kLarge = 64;
  const Expr isLarge = device.isCpu() ? gt(z.real, kLarge) : boolConstant(false);
  const Expr first = apply(Op::Exp, {select(isLarge, z.real * 0.5, z.real)});
  const Expr second = select(isLarge, first, 1);
  const Expr real = first * apply(Op::Cos, {z.imaginary}) * second;
  const Expr imaginary = first * apply(Op::Sin, {z.imaginary}) * second;
  // An infinite real part overrides an angle that is not finite.
  const Expr overrides = eq(absolute(z.real), kInfinity) & ~lt(absolute(z.imaginary), kInfinity);
  const Expr vanishes = overrides & lt(z.real, 0);
  return {select(overrides, first, real),
          select(eq(z.imaginary, 0), z.imaginary,
                 select(vanishes, apply(Op::CopySign, {first, z.imaginary}), imaginary))};
}

ComplexParts partsOfOperand(Lowering& lowering, const Value& operand) {
  if (isComplex(operand)) {
    return partsOf(lowering, operand);
  }
  if (operand.is<Value::ComplexNumber>()) {
    const auto& number = operand.as<Value::ComplexNumber>();
    return {asOperand(number.real), asOperand(number.imaginary)};
  }
  return {asOperand(operand), asOperand(floatNumber(0))};
}

/// The first arguments of a call, promoted and broadcast.
class ComplexOperands {
 public:
  using ComplexFormula = std::function<Complex(const std::vector<Complex>&)>;

  ComplexOperands(Call& call, size_t count) : lowering_(&call.lowering()) {
    std::vector<Tensor> reals;
    for (size_t position = 0; position < count; ++position) {
      operands_.push_back(partsOfOperand(*lowering_, call.get(position)));
      reals.push_back(operands_.back().real);
    }
    Assumptions& assume = call.assume();
    type_.dtype =
        resultType(Value::List(reals.begin(), reals.end()), lowering_->globalState().defaultFloat);
    refuseUnless(!isReducedFloat(type_.dtype), "the parts are neither float32 nor float64");
    type_.device = commonDevice(reals);
    type_.sizes = broadcastSizes(assume, reals);

    // Eager iterates over a copy of what it must convert or conjugate.
    std::vector<Layout> layouts;
    for (size_t position = 0; position < count; ++position) {
      const Value& operand = call.get(position);
      const Tensor& real = reals[position];
      const bool isAsGiven = isComplex(operand) && real.dtype() == type_.dtype &&
                             operand.as<Value::Encoded>().encoding == Encoding::Complex;
      layouts.push_back(isAsGiven ? standInFor(pairsOf(operand)).layout()
                                  : Layout{real.sizes(), stridesLike(assume, real.layout())});
    }
    type_.strides = elementwiseStrides(assume, type_.sizes, layouts);
  }

  DType dtype() const { return type_.dtype; }
  Device device() const { return type_.device; }

  Value compute(const ComplexFormula& formula) const {
    const auto part = [&](Expr Complex::* which) {
      return lowering_->compute(type_, [&](const Exprs& at) { return formula(read(at)).*which; });
    };
    return joinedParts(*lowering_, {part(&Complex::real), part(&Complex::imaginary)});
  }

 private:
  std::vector<Complex> read(const Exprs& indices) const {
    const auto elementOf = [&](const Tensor& part) {
      return cast(type_.dtype, readBroadcast(lowering_->assume(), part, type_.sizes, indices));
    };
    std::vector<Complex> elements;
    elements.reserve(operands_.size());
    for (const auto& [real, imaginary] : operands_) {
      elements.push_back({elementOf(real), elementOf(imaginary)});
    }
    return elements;
  }

  Lowering* lowering_;
  std::vector<ComplexParts> operands_;
  TensorType type_;
};

Value exponentials(Call& call) {
  const ComplexOperands op(call, 1);
  return op.compute([&](const auto& z) { return exponential(z[0], op.device()); });
}

Value negatives(Call& call) {
  return ComplexOperands(call, 1).compute(
      [](const auto& z) { return Complex{-z[0].real, -z[0].imaginary}; });
}

Lower binary(Complex (*function)(const Complex&, const Complex&)) {
  return [function](Call& call) {
    return ComplexOperands(call, 2).compute([&](const auto& z) { return function(z[0], z[1]); });
  };
}

Lower sum(bool subtracts) {
  return [subtracts](Call& call) {
    const ComplexOperands op(call, 2);
    for (const size_t position : {0, 1}) {
      const Value& operand = call.get(position);
      const bool isPlain = operand.is<Tensor>() || operand.is<Expr>();
      refuseUnless(!subtracts || !isPlain || asOperand(operand).dtype() != DType::Bool,
                   "it does not take bool");
    }
    const Expr given = call.scalar("alpha");
    refuseUnless(given.dtype() != DType::Bool, "alpha is a bool");
    const Expr alpha = checkedCast(call.assume(), op.dtype(), subtracts ? -given : given);
    return op.compute([&](const std::vector<Complex>& z) {
      const Complex term = multiply({alpha, constant(op.dtype(), 0)}, z[1]);
      return Complex{z[0].real + term.real, z[0].imaginary + term.imaginary};
    });
  };
}

/// A real function of the two parts, whose result is laid out in `format`.
Lower measure(Op function, MemoryFormat format) {
  return [=](Call& call) {
    const ComplexParts parts = partsOf(call.lowering(), call.get("self"));
    return call.lowering().compute(
        typeLike(call.assume(), parts.real, parts.real.dtype(), format), [&](const Exprs& at) {
          return apply(function, {parts.imaginary.at(at), parts.real.at(at)});
        });
  };
}

}  // namespace

Lower findComplexArithmetic(std::string_view name) {
  // Never destroyed, since a thread may be compiling while the process exits.
  static const auto& lowerings = *new std::map<std::string_view, Lower>{
      {"aten::abs", measure(Op::Hypot, MemoryFormat::Preserve)},
      {"aten::add", sum(/*subtracts=*/false)},
      {"aten::angle", measure(Op::Atan2, MemoryFormat::Contiguous)},
      {"aten::div", binary(divide)},
      {"aten::exp", exponentials},
      {"aten::mul", binary(multiply)},
      {"aten::neg", negatives},
      {"aten::sub", sum(/*subtracts=*/true)},
  };
  const auto found = lowerings.find(name);
  return found == lowerings.end() ? Lower() : found->second;
}

}  // namespace fusewire
