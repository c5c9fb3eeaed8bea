// Losses that compare each element with its own target.

#include "tensorexpr/errors.h"
#include "tensorexpr/operators/autocast.h"
#include "tensorexpr/operators/broadcast.h"
#include "tensorexpr/operators/composer.h"
#include "tensorexpr/operators/elementwise.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/formulas.h"
#include "tensorexpr/operators/loss_reduction.h"
#include "tensorexpr/operators/sums.h"

namespace fusewire {
namespace {

/// The operator whose loss for each element `lossesOf` gives.
Lower loss(Tensor (*lossesOf)(Call&)) {
  return widenedByAnyAutocast([lossesOf](Call& call) {
    const LossReduction reduction = lossReductionOf(call);
    Tensor losses = lossesOf(call);
    if (reduction == LossReduction::None) {
      return losses;
    }
    const Rows all = Rows::whole(call.lowering(), losses);
    return reduction == LossReduction::Mean ? meanOf(all, losses) : sumOf(all, losses);
  });
}

Elementwise inputAndTarget(Call& call) {
  refuseUnless(call.tensor("self").device() == call.tensor("target").device(),
               "the target is on another device");
  return {call, Promotion::FloatOnly, 2};
}

Tensor absoluteErrors(Call& call) {
  const Composer aten(call.lowering());
  return aten("abs", aten("sub", call.tensor("self"), call.tensor("target")));
}

Tensor squaredErrors(Call& call) {
  const Elementwise op = inputAndTarget(call);
  return op.compute([&](const Expr& x, const Expr& target) {
    const Expr error = roundedTo(op.dtype(), x - target);
    return error * error;
  });
}

/// Rounds a step of a formula as eager does: to the result's dtype, unless the kernel runs on the
/// CPU and that dtype is `widenedOnCpu`.
auto stepRounding(const Elementwise& op, DType widenedOnCpu) {
  const DType stepType = op.isCpu() && op.dtype() == widenedOnCpu ? op.mathType() : op.dtype();
  return [stepType](const Expr& x) { return roundedTo(stepType, x); };
}

Tensor smoothErrors(Call& call) {
  const Elementwise op = inputAndTarget(call);
  refuseUnless(call.assume().holds(ge(call.scalar("beta"), 0)), "beta is negative");
  const auto rounded = stepRounding(op, DType::BFloat16);
  const Expr beta = rounded(op.parameter(call.scalar("beta")));
  return op.compute([&](const Expr& x, const Expr& target) {
    const Expr error = absolute(rounded(x - target));
    return select(lt(error, beta), over(rounded(rounded(0.5 * error) * error), beta),
                  error - rounded(0.5 * beta));
  });
}

Tensor huberErrors(Call& call) {
  const Elementwise op = inputAndTarget(call);
  const Tensor& input = op.operand(0);
  refuseUnless(input.dtype() == op.dtype() && sizesMatch(call.assume(), input.sizes(), op.sizes()),
               "the target is wider or larger than the input");
  refuseUnless(call.assume().holds(gt(call.scalar("delta"), 0)), "delta is not positive");
  const auto rounded = stepRounding(op, DType::Float16);
  const Expr delta = rounded(op.parameter(call.scalar("delta")));
  return op.computeLikeFirst([&](const Expr& x, const Expr& target) {
    const Expr error = absolute(rounded(x - target));
    return select(lt(error, delta), rounded(0.5 * error) * error,
                  times(delta, rounded(error - rounded(0.5 * delta))));
  });
}

/// With s for the sigmoid of x, -log(1 - s) is x - log(s), so one logarithm serves both classes.
Tensor binaryCrossEntropies(Call& call) {
  const Composer aten(call.lowering());
  const Tensor logits = call.tensor("self");
  const Tensor target = call.tensor("target");
  const Expr one = indexConstant(1);

  const Tensor logProbability = aten("log_sigmoid", logits);
  if (call.has("pos_weight")) {
    const Tensor extraWeight = aten("mul", aten("sub", call.tensor("pos_weight"), one), target);
    aten("mul_", logProbability, aten("add_", extraWeight, one));
  }
  const Tensor complement = aten("add_", aten("neg_", aten("clone", target)), one);
  const Tensor losses = aten("sub_", aten("mul_", complement, logits), logProbability);
  return call.has("weight") ? aten("mul_", losses, call.tensor("weight")) : losses;
}

}  // namespace

Operators elementwiseLossOperators() {
  return {
      {"aten::l1_loss", loss(absoluteErrors)},
      {"aten::mse_loss", loss(squaredErrors)},
      {"aten::smooth_l1_loss", loss(smoothErrors)},
      {"aten::huber_loss", loss(huberErrors)},
      {"aten::binary_cross_entropy_with_logits", loss(binaryCrossEntropies)},
  };
}

}  // namespace fusewire
