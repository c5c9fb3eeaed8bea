// Losses, and their gradients.

#include "fuser/program/autodiff/rules/rules.h"
#include "fuser/program/autodiff/tape.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/loss/loss_reduction.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

void refuseUnlessAlike(Pullback& op) {
  const Tensor target = op.tensor("target");
  refuseUnless(sizesMatch(op.assume(), op.self().sizes(), target.sizes()) &&
                   op.self().dtype() == target.dtype(),
               "its arguments differ in sizes or dtype");
}

/// For the argument `own` of a loss that is symmetric in that and `other`. `parameter` names a
/// further one, if any.
Term slopeOfDistance(Pullback& op, std::string_view overload, std::string_view parameter,
                     const char* own, const char* other) {
  TermList arguments = {op.gradient(), op[own], op[other], op["reduction"]};
  if (!parameter.empty()) {
    arguments.push_back(op[parameter]);
  }
  return aten(overload, arguments);
}

Differentiate distance(std::string_view gradientOperator, std::string_view parameter = {}) {
  return [=](Pullback& op) {
    refuseUnlessAlike(op);
    op.give("self", slopeOfDistance(op, gradientOperator, parameter, "self", "target"));
    op.give("target", slopeOfDistance(op, gradientOperator, parameter, "target", "self"));
  };
}

/// `terms` over the count of elements if the loss is their mean.
Term perElement(Pullback& op, const Term& terms) {
  const bool isMean = lossReductionOf(op) == LossReduction::Mean;
  return isMean ? terms / op.tensor("self").numel() : terms;
}

/// The gradient of each element's loss, whichever way those are reduced.
Term elementGradient(Pullback& op) {
  const Term gradient = perElement(op, op.expanded(op.gradient(), op.self().sizes()));
  return op.has("weight") ? gradient * op["weight"] : gradient;
}

/// For the gradient of a `distance`. `bent` multiplies its terms by the loss's curvature.
Differentiate distanceGradient(std::string_view overload, std::string_view parameter,
                               Term (*bent)(Pullback& op, const Term& terms)) {
  return [=](Pullback& op) {
    const Term g = op.gradient();
    const Term bend = perElement(op, bent(op, g * op["grad_output"]));
    op.giveSummed("grad_output", slopeOfDistance(op, overload, parameter, "self", "target"));
    op.giveSummed("self", bend);
    op.giveSummed("target", -bend);
  };
}

/// Zeros where the error is no less than the argument `limit`.
Term forSmallErrors(Pullback& op, const Term& terms, std::string_view limit) {
  return terms * compare("lt", aten("abs", {op["self"] - op["target"]}), op[limit]);
}

Term bentAsSquare(Pullback& /*op*/, const Term& terms) {
  return terms * 2;
}

Term bentAsSmoothError(Pullback& op, const Term& terms) {
  return forSmallErrors(op, terms, "beta") / op["beta"];
}

Term bentAsHuber(Pullback& op, const Term& terms) {
  return forSmallErrors(op, terms, "delta");
}

void absoluteError(Pullback& op) {
  refuseUnlessAlike(op);
  const Term gradient = elementGradient(op) * aten("sgn", {op["self"] - op["target"]});
  op.give("self", gradient);
  op.give("target", -gradient);
}

void crossEntropyOfLogits(Pullback& op) {
  refuseUnlessAlike(op);
  refuseUnless(!op.has("pos_weight") && !isReducedFloat(op.self().dtype()),
               "it has no derivative rule");
  const Term gradient = elementGradient(op);
  op.give("self", (aten("sigmoid", {op["self"]}) - op["target"]) * gradient);
  op.give("target", -op["self"] * gradient);
}

void crossEntropyOfProbabilities(Pullback& op) {
  refuseUnlessAlike(op);
  op.give("self", aten("binary_cross_entropy_backward",
                       {op.gradient(), op["self"], op["target"], op["weight"], op["reduction"]}));
  op.give("target", -aten("logit", {op["self"]}) * elementGradient(op));
}

/// Of the tensor `scores`, by the other arguments of `op`.
TermList likelihoodArguments(Pullback& op, const Term& scores) {
  return {scores, op["target"], op["weight"], op["reduction"], op["ignore_index"]};
}

void negativeLogLikelihood(Pullback& op) {
  const int64_t rank = op.self().rank();
  refuseUnless(rank <= 2 || rank == 4, "it has no derivative rule for that rank");
  const std::string loss = rank == 4 ? "nll_loss2d" : "nll_loss";
  const Term totalWeight =
      aten(loss + "_forward", likelihoodArguments(op, aten("detach", {op["self"]}))).item(1);
  TermList arguments = joined(TermList(1, op.gradient()), likelihoodArguments(op, op["self"]));
  arguments.push_back(totalWeight);
  op.give("self", aten(loss + "_backward", arguments));
}

Differentiate likelihoodGradient(std::string_view loss) {
  return stepwise(loss, {"target", "weight", "reduction", "ignore_index"});
}

/// With classes for targets, and no smoothing.
std::optional<Value> crossEntropy(Call& call, Tape& tape) {
  const Tensor scores = call.tensor("self");
  if ((scores.rank() != 2 && scores.rank() != 4) || call.tensor("target").dtype() != DType::Int64 ||
      !call.assume().holds(eq(call.scalar("label_smoothing"), 0))) {
    return std::nullopt;
  }
  const Value logarithms = tape.lower("aten::log_softmax", call.lowering(),
                                      {{"self", scores}, {"dim", indexConstant(1)}});
  std::vector<Argument> arguments = {{"self", logarithms}};
  for (const char* name : {"target", "weight", "reduction", "ignore_index"}) {
    arguments.push_back({name, call.get(name)});
  }
  return tape.lower("aten::nll_loss_nd", call.lowering(), std::move(arguments));
}

}  // namespace

Rules lossRules() {
  return {
      {"mse_loss", distance("mse_loss_backward")},
      {"smooth_l1_loss", distance("smooth_l1_loss_backward", "beta")},
      {"huber_loss", distance("huber_loss_backward", "delta")},
      {"l1_loss", absoluteError},
      {"binary_cross_entropy_with_logits", crossEntropyOfLogits},
      {"binary_cross_entropy", crossEntropyOfProbabilities},
      {"nll_loss", negativeLogLikelihood},
      {"nll_loss2d", negativeLogLikelihood},
      {"nll_loss_nd", negativeLogLikelihood},
      {"cross_entropy_loss", nullptr, crossEntropy},
      {"mse_loss_backward", distanceGradient("mse_loss_backward", {}, bentAsSquare)},
      {"smooth_l1_loss_backward",
       distanceGradient("smooth_l1_loss_backward", "beta", bentAsSmoothError)},
      {"huber_loss_backward", distanceGradient("huber_loss_backward", "delta", bentAsHuber)},
      {"nll_loss_backward", likelihoodGradient("nll_loss")},
      {"nll_loss2d_backward", likelihoodGradient("nll_loss2d")},
  };
}

}  // namespace fusewire
