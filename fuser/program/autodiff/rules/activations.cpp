// Activations, bounds and dropout, and the operators that compute their gradients.

#include <numbers>

#include "fuser/program/autodiff/rules/rules.h"
#include "fuser/program/autodiff/tape.h"
#include "tensorexpr/operators/common/torch_version.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using T = const Term&;

/// For a slope that takes several steps, which eager's kernels compute without rounding.
Differentiate withSlope(Term (*slopeAt)(T x)) {
  return [slopeAt](Pullback& op) {
    const DType dtype = op.self().dtype();
    if (!isReducedFloat(dtype)) {
      op.give(op.self(), op.gradient() * slopeAt(op.self()));
      return;
    }
    const Term slope = slopeAt(castTo(DType::Float32, op.self()));
    op.give(op.self(), castTo(dtype, castTo(DType::Float32, op.gradient()) * slope));
  };
}

// ATen has operators for these two gradients, but cannot differentiate those.
Term siluSlope(T x) {
  const Term gate = aten("sigmoid", {x});
  return gate * (x * (1 - gate) + 1);
}

Term mishSlope(T x) {
  const Term gate = aten("tanh", {aten("log1p", {aten("exp", {x})})});
  return gate + x * aten("sigmoid", {x}) * (1 - gate * gate);
}

Term geluCurvature(T x) {
  constexpr double kDensityAtZero = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  const Term square = x * x;
  return aten("exp", {square * -0.5}) * kDensityAtZero * (2 - square);
}

/// Of x * (1 + tanh(u)) / 2, where u is a cubic.
Term tanhGeluCurvature(T x) {
  constexpr double kLinear = std::numbers::inv_sqrtpi * std::numbers::sqrt2;
  constexpr double kCubic = kLinear * 0.044715;
  const Term square = x * x;
  const Term gate = aten("tanh", {x * (square * kCubic + kLinear)});
  const Term slope = square * (3 * kCubic) + kLinear;
  return (1 - gate * gate) * (slope + square * (3 * kCubic) - x * gate * slope * slope);
}

/// For the input of the activation, and not for its result.
void eluGradient(Pullback& op) {
  refuseUnless(!op.flag("is_result"), "it has no derivative rule");
  const Term x = op["self_or_result"];
  const auto sloped = [&](T term) {
    return aten("elu_backward", {term, op["alpha"], op["scale"], op["input_scale"], false, x});
  };
  const Term bend = sloped(op.gradient() * op["grad_output"] * op["input_scale"]);
  op.giveSummed("grad_output", sloped(op.gradient()));
  op.giveSummed("self_or_result", bend * compare("lt", x, 0));
}

void giveExponentialUnit(Pullback& op, T alpha, T scale, T inputScale) {
  op.give("self",
          aten("elu_backward", {op.gradient(), alpha, scale, inputScale, false, op["self"]}));
}

void elu(Pullback& op) {
  giveExponentialUnit(op, op["alpha"], op["scale"], op["input_scale"]);
}

void selu(Pullback& op) {
  giveExponentialUnit(op, 1.6732632423543772, 1.0507009873554805, 1);
}

void celu(Pullback& op) {
  const Expr rounded = cast(DType::Float32, op.scalar("alpha"));  // As eager's gradient has it.
  giveExponentialUnit(op, op["alpha"], 1, 1 / cast(DType::Float64, rounded));
}

void leakyRelu(Pullback& op) {
  // Eager raises in the backward pass of the in-place form otherwise.
  refuseUnless(op.assume().holds(ge(cast(DType::Float64, op.scalar("negative_slope")), 0)),
               "its slope is negative");
  op.give("self",
          aten("leaky_relu_backward", {op.gradient(), op["self"], op["negative_slope"], false}));
}

void learntLeak(Pullback& op) {
  const Tensor weight = op.tensor("weight");
  Exprs aligned(op.self().rank(), indexConstant(1));
  if (aligned.size() > 1) {
    aligned[1] = weight.numel();
  }
  const Term g = op.gradient();
  const Term isPositive = compare("gt", op["self"], 0);
  const Term terms = zeroedWhere(isPositive, g * op["self"]);
  op.give("self", where(isPositive, g, g * op.reshaped(weight, aligned)));
  op.give(weight, op.reshaped(op.summed(terms, op.self().sizes(), aligned), weight.sizes()));
}

void shrink(Pullback& op) {
  const Term isInside = compare("le", aten("abs", {op["self"]}), op["lambd"]);
  op.give("self", aten("masked_fill.Scalar", {op.gradient(), isInside, 0}));
}

/// The larger or the smaller of two tensors. One that is `losing` gets nothing, and a tie is
/// shared.
void giveToExtreme(Pullback& op, const char* other, std::string_view losing) {
  const Term g = op.gradient();
  const Term shared = where(compare("eq", op["self"], op[other]), g / 2, g);
  op.giveSummed("self", zeroedWhere(compare(losing, op["self"], op[other]), shared));
  op.giveSummed(other, zeroedWhere(compare(losing, op[other], op["self"]), shared));
}

void clamp(Pullback& op) {
  const bool passesAtBounds = !isTorchAtLeast(2, 14);
  Term gradient = op.gradient();
  for (const auto& [bound, relation] : {std::pair("min", passesAtBounds ? "ge" : "gt"),
                                        std::pair("max", passesAtBounds ? "le" : "lt")}) {
    if (op.has(bound)) {
      refuseUnless(op[bound].isNumber(), "a bound is a tensor");
      gradient = where(compare(relation, op["self"], op[bound]), gradient, 0);
    }
  }
  op.give("self", gradient);
}

void sigmoidGradient(Pullback& op) {
  const Term y = op["output"];
  op.giveSummed("grad_output", aten("sigmoid_backward", {op.gradient(), y}));
  op.giveSummed("output", op.gradient() * op["grad_output"] * (1 - y * 2));
}

void tanhGradient(Pullback& op) {
  const Term y = op["output"];
  op.giveSummed("grad_output", aten("tanh_backward", {op.gradient(), y}));
  op.giveSummed("output", op.gradient() * (y * -2 * op["grad_output"]));
}

void geluGradient(Pullback& op) {
  const Term x = op["self"];
  const Term curvature = op.text("approximate") == "none" ? geluCurvature(x) : tanhGeluCurvature(x);
  op.giveSummed("grad_output", aten("gelu_backward", {op.gradient(), x, op["approximate"]}));
  op.giveSummed("self", op.gradient() * op["grad_output"] * curvature);
}

void softplusGradient(Pullback& op) {
  const Term g = op.gradient();
  const Term steep = op["self"] * op["beta"];
  op.giveSummed("grad_output",
                aten("softplus_backward", {g, op["self"], op["beta"], op["threshold"]}));
  const Term bend = aten("sigmoid_backward", {g * op["grad_output"], aten("sigmoid", {steep})});
  op.giveSummed("self", where(compare("lt", steep, op["threshold"]), bend * op["beta"], 0));
}

void hardswishGradient(Pullback& op) {
  const Term g = op.gradient();
  const Term bends = compare("lt", aten("abs", {op["self"]}), 3);
  op.giveSummed("grad_output", aten("hardswish_backward", {g, op["self"]}));
  op.giveSummed("self", where(bends, g * op["grad_output"] / 3, 0));
}

/// The input times what the operator `name` makes of ones.
Value timesNoise(std::string_view name, Call& call, Tape& tape) {
  Lowering& lowering = call.lowering();
  const Value input = call.get(size_t{0});
  const Value ones = tape.lower("aten::ones_like", lowering, {{"self", input}});
  const Value noise = tape.lower(
      name, lowering, {{"input", ones}, {"p", call.get("p")}, {"train", call.get("train")}});
  if (noise.as<Tensor>().isSameObject(ones.as<Tensor>())) {
    return input;
  }
  return tape.lower(call.isInPlace() ? "aten::mul_" : "aten::mul", lowering,
                    {{"self", input}, {"other", noise}});
}

/// A GPU's eager kernel saves a mask, and its numbers depend on where the input lies.
std::optional<Value> dropout(Call& call, Tape& tape) {
  const Tensor input = call.get(size_t{0}).as<Tensor>();
  const Expr p = call.scalar("p");
  if (input.device().isCpu() || call.isInPlace() ||
      !call.assume().holds(call.scalar("train") & gt(p, 0) & lt(p, 1) & gt(input.numel(), 0))) {
    return timesNoise("aten::dropout", call, tape);
  }
  const Value results = tape.lower("aten::native_dropout", call.lowering(), call.arguments());
  return results.as<Value::List>().front();
}

std::optional<Value> dropChannels(Call& call, Tape& tape) {
  return timesNoise("aten::feature_dropout", call, tape);
}

void dropByMask(Pullback& op) {
  const Expr p = op.scalar("p");
  const bool drops = op.has("train") && op.flag("train");
  const Term scale = drops ? Term(select(eq(p, 1), 0, 1 / (1 - p))) : 1.0;
  op.give("input", aten("native_dropout_backward", {op.gradient(), op.result(1), scale}));
}

}  // namespace

void differentiateMaximum(Pullback& op) {
  giveToExtreme(op, "other", "lt");
}

void differentiateMinimum(Pullback& op) {
  giveToExtreme(op, "other", "gt");
}

Rules activationRules() {
  return {
      {"relu", unary([](T g, T, T y) { return aten("threshold_backward", {g, y, 0}); })},
      {"relu6", unary([](T g, T x, T) { return aten("hardtanh_backward", {g, x, 0, 6}); })},
      {"sigmoid", unary([](T g, T, T y) { return aten("sigmoid_backward", {g, y}); })},
      {"tanh", unary([](T g, T, T y) { return aten("tanh_backward", {g, y}); })},
      {"log_sigmoid", withSlope([](T x) { return aten("sigmoid", {-x}); })},
      {"silu", withSlope(siluSlope)},
      {"mish", withSlope(mishSlope)},
      {"elu", elu},
      {"selu", selu},
      {"celu", celu},
      {"leaky_relu", leakyRelu},
      {"prelu", learntLeak},
      {"hardshrink", shrink},
      {"softshrink", shrink},
      {"gelu", through("gelu_backward", {"self", "approximate"})},
      {"glu", through("glu_backward", {"self", "dim"})},
      {"hardsigmoid", through("hardsigmoid_backward", {"self"})},
      {"hardswish", through("hardswish_backward", {"self"})},
      {"hardtanh", through("hardtanh_backward", {"self", "min_val", "max_val"})},
      {"softplus", through("softplus_backward", {"self", "beta", "threshold"})},
      {"threshold", through("threshold_backward", {"self", "threshold"})},
      {"maximum", differentiateMaximum},
      {"minimum", differentiateMinimum},
      {"clamp", clamp},
      {"clamp_min", clamp},
      {"clamp_max", clamp},
      {"dropout", nullptr, dropout},
      {"feature_dropout", nullptr, dropChannels},
      {"native_dropout", dropByMask},
      {"native_dropout_backward", through("native_dropout_backward", {"mask", "scale"})},
      {"hardswish_backward", hardswishGradient},
      {"threshold_backward", stepwise("threshold_backward", {"self", "threshold"})},
      {"hardtanh_backward", stepwise("hardtanh_backward", {"self", "min_val", "max_val"})},
      {"leaky_relu_backward",
       stepwise("leaky_relu_backward", {"self", "negative_slope", "self_is_result"})},
      {"sigmoid_backward", sigmoidGradient},
      {"tanh_backward", tanhGradient},
      {"elu_backward", eluGradient},
      {"gelu_backward", geluGradient},
      {"softplus_backward", softplusGradient},
  };
}

}  // namespace fusewire
