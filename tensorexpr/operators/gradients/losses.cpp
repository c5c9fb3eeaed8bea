// The gradients of losses that compare each element with its own target.

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/operators/gradients/families.h"
#include "tensorexpr/operators/indexing/scattering.h"
#include "tensorexpr/operators/loss/loss_reduction.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// The input, the target and the loss's gradient.
Elementwise operandsOf(Call& call) {
  const Tensor self = call.tensor("self");
  Elementwise op(
      call.lowering(), Promotion::FloatOnly,
      {self, sourceArgument(call, "target", self), sourceArgument(call, "grad_output", self)});
  refuseUnless(sizesMatch(call.assume(), op.sizes(), self.sizes()), "the input is broadcast");
  return op;
}

/// By how much the loss divides its sum.
Expr divisorOf(Call& call) {
  const bool isMean = lossReductionOf(call) == LossReduction::Mean;
  return isMean ? cast(DType::Float64, call.tensor("self").numel()) : floatNumber(1);
}

Value squaredErrorGradient(Call& call) {
  const Elementwise op = operandsOf(call);
  const Expr factor = op.parameter(2 / divisorOf(call), Rounded::Everywhere);
  return op.compute(stridesFor(call.assume(), op.sizes()),
                    [&](const Expr& x, const Expr& target, const Expr& gradient) {
                      const Expr error = roundedTo(op.dtype(), x - target);
                      return roundedTo(op.dtype(), factor * error) * gradient;
                    });
}

Value smoothErrorGradient(Call& call) {
  const Elementwise op = operandsOf(call);
  refuseUnless(!isReducedFloat(op.dtype()), "eager's kernels round it at different steps");
  const Expr beta = op.parameter(call.scalar("beta"));
  refuseUnless(call.assume().holds(gt(beta, 0)), "beta is not positive");
  const Expr factor = op.parameter(1 / divisorOf(call));
  return op.compute(stridesFor(call.assume(), op.sizes()), [&](const Expr& x, const Expr& target,
                                                               const Expr& gradient) {
    return factor * over(atLeast(atMost(x - target, beta), -beta), beta) * gradient;
  });
}

Value huberGradient(Call& call) {
  const Elementwise op = operandsOf(call);
  const Expr delta = op.parameter(call.scalar("delta"), Rounded::Everywhere);
  refuseUnless(call.assume().holds(gt(delta, 0)), "delta is not positive");
  const Expr factor = op.parameter(1 / divisorOf(call), Rounded::Everywhere);
  const auto rounded = [&](const Expr& x) { return roundedTo(op.dtype(), x); };
  return op.compute(stridesFor(call.assume(), op.sizes()), [&](const Expr& x, const Expr& target,
                                                               const Expr& gradient) {
    const Expr error = rounded(x - target);
    const Expr limit = rounded(factor * gradient) * delta;
    const Expr within = rounded(factor * error) * gradient;
    return select(le(error, -delta), -limit, select(ge(error, delta), limit, within));
  });
}

Value crossEntropyGradient(Call& call) {
  constexpr double kLeastVariance = 1e-12;
  const Composer aten(call.lowering());
  const Elementwise op = operandsOf(call);
  const Tensor& gradient = op.operand(2);
  refuseUnless(!isReducedFloat(op.dtype()), "eager's kernels round it at different steps");
  // Eager drops the sizes of 1 before it broadcasts.
  refuseUnless(
      sizesMatch(call.assume(), op.operand(1).sizes(), op.sizes()) &&
          (gradient.rank() == 0 || sizesMatch(call.assume(), gradient.sizes(), op.sizes())),
      "an operand is broadcast");
  const Expr least = cast(op.mathType(), constant(DType::Float32, kLeastVariance));
  const Tensor result =
      op.computeLikeFirst([&](const Expr& x, const Expr& target, const Expr& outer) {
        return outer * (x - target) / atLeast((1 - x) * x, least);
      });
  if (call.has("weight")) {
    aten("mul_", result, call.tensor("weight"));
  }
  return aten("div_", result, divisorOf(call));
}

}  // namespace

Operators lossGradientOperators() {
  return {
      {"aten::mse_loss_backward", squaredErrorGradient},
      {"aten::smooth_l1_loss_backward", smoothErrorGradient},
      {"aten::huber_loss_backward", huberGradient},
      {"aten::binary_cross_entropy_backward", crossEntropyGradient},
  };
}

}  // namespace fusewire
