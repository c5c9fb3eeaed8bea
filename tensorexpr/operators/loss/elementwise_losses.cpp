// Losses that compare each element with its own target.

#include <numbers>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/loss/loss_reduction.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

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
Tensor crossEntropiesOfLogits(Call& call) {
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

Tensor crossEntropiesOfProbabilities(Call& call) {
  constexpr double kLeastLogarithm = -100;
  Lowering& lowering = call.lowering();
  const Elementwise op = inputAndTarget(call);
  const Tensor& input = op.operand(0);
  const Tensor& target = op.operand(1);
  refuseUnless(!lowering.globalState().autocasts(input.device()), "autocast may forbid it");
  refuseUnless(
      input.dtype() == target.dtype() && sizesMatch(call.assume(), input.sizes(), target.sizes()),
      "the target differs in dtype or sizes");

  const auto isProbability = [&](const Expr& element) {
    const Expr x = cast(op.mathType(), element);
    return ge(x, 0) & le(x, 1);
  };
  lowering.check(input.device(), input.sizes(), [&](const Exprs& indices) {
    return isProbability(input.at(indices)) & isProbability(target.at(indices));
  });

  const auto rounded = [&](const Expr& x) { return roundedTo(op.dtype(), x); };
  const auto weighted = [&](const Expr& share, const Expr& logarithm) {
    return rounded(share * atLeast(rounded(logarithm), constant(op.mathType(), kLeastLogarithm)));
  };
  const Tensor losses = op.computeLikeFirst([&](const Expr& x, const Expr& share) {
    return weighted(rounded(share - 1), apply(Op::Log1p, {-x})) -
           weighted(share, apply(Op::Log, {x}));
  });
  return call.has("weight") ? Composer(lowering)("mul_", losses, call.tensor("weight")) : losses;
}

Tensor divergences(Call& call) {
  const Composer aten(call.lowering());
  const Tensor input = call.tensor("self");
  const Tensor target = call.tensor("target");
  refuseUnless(isFloat(input.dtype()) && isFloat(target.dtype()), "it takes only floats");
  if (call.flag("log_target")) {
    return aten("mul", aten("exp", target), aten("sub", target, input));
  }
  return aten("sub", aten("xlogy", target, target), aten("mul", target, input));
}

/// Stirling's approximation of log(count!), or 0 up to a count of 1.
Tensor logFactorial(const Composer& aten, const Tensor& count) {
  const Tensor leading = aten("sub", aten("mul", count, aten("log", count)), count);
  const Tensor circle = aten("log", aten("mul", count, floatNumber(2 * std::numbers::pi)));
  const Tensor sum = aten("add", leading, aten("mul", circle, floatNumber(0.5)));
  const Tensor isSmall = aten("le", count, indexConstant(1));
  return aten.call("masked_fill", {{"self", sum}, {"mask", isSmall}, {"value", indexConstant(0)}});
}

Tensor poissonLosses(Call& call) {
  const Composer aten(call.lowering());
  const Tensor input = call.tensor("input");
  const Tensor count = call.tensor("target");
  const Expr eps = call.scalar("eps");
  const bool isLogarithm = call.flag("log_input");
  const Tensor rate = isLogarithm ? aten("exp", input) : input;
  const Tensor logRate = isLogarithm ? input : aten("log", aten("add", input, eps));
  const Tensor losses = aten("sub", rate, aten("mul", count, logRate));
  return call.flag("full") ? aten("add_", losses, logFactorial(aten, count)) : losses;
}

}  // namespace

Operators elementwiseLossOperators() {
  return {
      {"aten::l1_loss", loss(absoluteErrors)},
      {"aten::mse_loss", loss(squaredErrors)},
      {"aten::smooth_l1_loss", loss(smoothErrors)},
      {"aten::huber_loss", loss(huberErrors)},
      {"aten::binary_cross_entropy_with_logits", loss(crossEntropiesOfLogits)},
      {"aten::binary_cross_entropy", loss(crossEntropiesOfProbabilities)},
      {"aten::kl_div", loss(divergences)},
      {"aten::poisson_nll_loss", loss(poissonLosses)},
  };
}

}  // namespace fusewire
