// Operators that draw from the default generator, other than dropout.

#include <array>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/operators/common/tensor_options.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/random/distributions.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// What `rand` and `rand_like` make, and their kin.
TensorType typeToDraw(Call& call) {
  if (!call.has("self")) {
    const TensorType type = requestedType(call, call.lowering().globalState().defaultFloat);
    return withSizes(call.assume(), type, call.sizes("size"));
  }
  const Tensor example = call.tensor("self");
  const TensorType like = typeLike(call.assume(), example, example.dtype(),
                                   requestedFormat(call, MemoryFormat::Preserve));
  const TensorType asked = requestedType(call, like.dtype, like.device);
  return {asked.dtype, asked.device, like.sizes, like.strides};
}

/// What `uniform_` and its kin fill, or their functional forms make.
TensorType typeToRefill(Call& call) {
  const Tensor self = call.tensor("self");
  refuseUnless(!call.isInPlace() || call.lowering().globalState().drawsInKernels ||
                   isNonOverlappingAndDense(call.assume(), self.layout()),
               "ATen draws other numbers for a tensor with gaps");
  return typeLike(call.assume(), self, self.dtype());
}

Value randomFractions(Call& call) {
  return drawUniform(call.lowering(), typeToDraw(call), floatNumber(0), floatNumber(1));
}

Value randomNormals(Call& call) {
  return drawNormal(call.lowering(), typeToDraw(call), floatNumber(0), floatNumber(1));
}

Value randomIntegers(Call& call) {
  const Expr low = call.has("low") ? call.scalar("low") : indexConstant(0);
  return drawIntegers(call.lowering(), typeToDraw(call), low, call.scalar("high"));
}

Value refillUniformly(Call& call) {
  return drawUniform(call.lowering(), typeToRefill(call), call.scalar("from"), call.scalar("to"));
}

Value refillWithIntegers(Call& call) {
  const Expr from = call.has("from") ? call.scalar("from") : indexConstant(0);
  return drawIntegers(call.lowering(), typeToRefill(call), from, call.scalar("to"));
}

Value normal(Call& call) {
  Lowering& lowering = call.lowering();
  const Expr deviation = call.scalar("std");
  if (call.get("mean").is<Expr>()) {
    const TensorType type = call.has("self") ? typeToRefill(call) : typeToDraw(call);
    return drawNormal(lowering, type, call.scalar("mean"), deviation);
  }
  const Tensor mean = call.tensor("mean");
  const TensorType type = typeLike(call.assume(), mean, mean.dtype(), MemoryFormat::Contiguous);
  return Composer(lowering)("add_", drawNormal(lowering, type, floatNumber(0), deviation), mean);
}

Value bernoulli(Call& call) {
  const Tensor self = call.tensor("self");
  const Value probability = call.has("p") ? call.get("p") : self;
  const bool refills = call.isInPlace() || (call.has("p") && probability.is<Tensor>());
  const TensorType type =
      refills ? typeToRefill(call)
              : typeLike(call.assume(), self, self.dtype(), MemoryFormat::Contiguous);
  if (probability.is<Tensor>()) {
    return drawBernoulli(call.lowering(), type, probability.as<Tensor>());
  }
  return drawBernoulli(call.lowering(), type, probability.as<Expr>());
}

Value rrelu(Call& call) {
  Lowering& lowering = call.lowering();
  const Elementwise op(call, Promotion::FloatOnly, 1);
  const Tensor& self = op.operand(0);
  const Expr lower = cast(DType::Float64, call.scalar("lower"));
  const Expr upper = cast(DType::Float64, call.scalar("upper"));
  const double largest = largestFinite(DType::Float32);
  refuseUnless(
      call.assume().holds(ge(lower, -largest / 2) & le(lower, upper) & le(upper, largest / 2)),
      "the bounds are out of order or out of range");
  const TensorType type = typeLike(call.assume(), self, self.dtype(), MemoryFormat::Contiguous);
  const auto leaky = [](const Expr& x, const Expr& slope) {
    return select(gt(x, 0), x, x * slope);
  };

  if (!call.flag("training")) {
    const Expr slope = op.parameter((lower + upper) / 2);
    return op.compute(type.strides, [&](const Expr& x) { return leaky(x, slope); });
  }
  refuseUnless(!op.isCpu() || op.dtype() != DType::Float16, "it does not take float16");
  if (!lowering.globalState().drawsInKernels) {
    // On the CPU it draws only for the elements that are not positive.
    const std::array operands = {laidOut(lowering, self, type.dtype, type.strides)};
    return lowering.callRng(type, RngCall::Rrelu, {lower, upper}, operands);
  }
  const Tensor slopes =
      drawUniform(lowering, {op.mathType(), type.device, type.sizes, type.strides}, lower, upper);
  return lowering.compute(type, [&](const Exprs& indices) {
    return leaky(cast(op.mathType(), self.at(indices)), slopes.at(indices));
  });
}

}  // namespace

Operators randomOperators() {
  return {
      {"aten::rand", randomFractions},
      {"aten::rand_like", randomFractions},
      {"aten::randn", randomNormals},
      {"aten::randn_like", randomNormals},
      {"aten::randint", randomIntegers},
      {"aten::randint_like", randomIntegers},
      {"aten::uniform", refillUniformly},
      {"aten::random", refillWithIntegers},
      {"aten::normal", normal},
      {"aten::bernoulli", bernoulli},
      {"aten::rrelu", rrelu},
  };
}

}  // namespace fusewire
