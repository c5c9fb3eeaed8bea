// Pointwise mathematics. At a kink or a pole each rule gives what eager gives.

#include <numbers>

#include "fuser/program/autodiff/rules/rules.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::ln10;
using std::numbers::ln2;
using std::numbers::pi;
using T = const Term&;

Term rsqrt(T x) {
  return aten("rsqrt", {x});
}

Term exp(T x) {
  return aten("exp", {x});
}

Term power(T base, T exponent) {
  return aten(exponent.isNumber() ? "pow.Tensor_Scalar" : "pow.Tensor_Tensor", {base, exponent});
}

Term both(T a, T b) {
  return aten("logical_and", {a, b});
}

Term scaledByAlpha(Pullback& op) {
  return op.has("alpha") ? scaled(op.gradient(), op["alpha"]) : op.gradient();
}

void add(Pullback& op) {
  op.giveSummed("self", op.gradient());
  op.giveSummed("other", scaledByAlpha(op));
}

void subtract(Pullback& op) {
  op.giveSummed("self", op.gradient());
  op.giveSummed("other", -scaledByAlpha(op));
}

void subtractFrom(Pullback& op) {
  op.giveSummed("self", -scaledByAlpha(op));
  op.giveSummed("other", op.gradient());
}

void multiply(Pullback& op) {
  op.giveSummed("self", op.gradient() * op["other"]);
  op.giveSummed("other", op.gradient() * op["self"]);
}

void divide(Pullback& op) {
  const Term g = op.gradient();
  if (op.has("rounding_mode")) {
    op.giveSummed("self", zerosLike(g));
    op.giveSummed("other", zerosLike(g));
    return;
  }
  const Term divisor = op["other"];
  op.giveSummed("self", g / divisor);
  op.giveSummed("other", -g * (op["self"] / divisor / divisor));
}

/// `fmod` and `remainder`, whose quotients are rounded as `mode` says.
Differentiate modulo(const char* mode) {
  return [mode](Pullback& op) {
    const Term quotient = aten("div.Tensor_mode", {op.self(), op["other"], mode});
    op.giveSummed("self", op.gradient());
    op.giveSummed("other", -op.gradient() * quotient);
  };
}

void addProduct(Pullback& op) {
  const Term g = op.gradient();
  op.giveSummed("self", g);
  op.giveSummed("tensor1", g * scaled(op["tensor2"], op["value"]));
  op.giveSummed("tensor2", g * scaled(op["tensor1"], op["value"]));
}

void addQuotient(Pullback& op) {
  const Term g = op.gradient();
  const Term divisor = op["tensor2"];
  op.giveSummed("self", g);
  op.giveSummed("tensor1", g * op["value"] / divisor);
  op.giveSummed("tensor2", -g * (op["tensor1"] * op["value"] / (divisor * divisor)));
}

void interpolate(Pullback& op) {
  const Term g = op.gradient();
  const Term weight = op["weight"];
  const Term rest =
      weight.isNumber() ? Term(1 - cast(DType::Float64, op.scalar("weight"))) : 1 - weight;
  op.giveSummed("self", g * rest);
  op.giveSummed("end", g * weight);
  op.giveSummed("weight", g * (op["end"] - op["self"]));
}

void raiseToNumber(Pullback& op) {
  const Expr exponent = cast(DType::Float64, op.scalar("exponent"));
  const Term g = op.gradient();
  op.give("self", op.assume().holds(eq(exponent, 0))
                      ? zerosLike(g)
                      : g * (power(op["self"], exponent - 1) * exponent));
}

void raiseNumber(Pullback& op) {
  const Expr base = cast(DType::Float64, op.scalar("self"));
  refuseUnless(op.assume().holds(gt(base, 0)), "its base is not positive");
  op.give("exponent", op.gradient() * (Term(op.result()) * apply(Op::Log, {base})));
}

void exponentiate(Pullback& op) {
  const Term base = op["self"];
  const Term exponent = op["exponent"];
  if (exponent.isNumber()) {
    raiseToNumber(op);
    return;
  }
  if (base.isNumber()) {
    raiseNumber(op);
    return;
  }
  const Term g = op.gradient();
  const Term slope = exponent * power(base, exponent - 1);
  op.giveSummed("self", zeroedWhere(compare("eq", exponent, 0), g * slope));
  const Term isFlat = both(compare("eq", base, 0), compare("ge", exponent, 0));
  const Term logarithm = aten("log", {castTo(op.result().dtype(), base)});
  op.giveSummed("exponent", g * zeroedWhere(isFlat, logarithm * op.result()));
}

void arcTangentOfQuotient(Pullback& op) {
  const Term y = op["self"];
  const Term x = op["other"];
  const Term squares = y * y + x * x;
  const Term factor = op.gradient() * zeroedWhere(compare("eq", squares, 0), 1 / squares);
  op.giveSummed("self", factor * x);
  op.giveSummed("other", -factor * y);
}

void hypotenuse(Pullback& op) {
  op.giveSummed("self", op.gradient() * op["self"] / op.result());
  op.giveSummed("other", op.gradient() * op["other"] / op.result());
}

void logOfSumOfExponentials(Pullback& op) {
  op.giveSummed("self", op.gradient() / (exp(op["other"] - op["self"]) + 1));
  op.giveSummed("other", op.gradient() / (exp(op["self"] - op["other"]) + 1));
}

void choose(Pullback& op) {
  op.giveSummed("self", where(op["condition"], op.gradient(), 0));
  op.giveSummed("other", zeroedWhere(op["condition"], op.gradient()));
}

void fillMasked(Pullback& op) {
  op.giveSummed("self", aten("masked_fill.Scalar", {op.gradient(), op["mask"], 0}));
  op.giveSummed("value", where(op["mask"], op.gradient(), 0));
}

void fill(Pullback& op) {
  op.give("self", zerosLike(op.gradient()));
  op.giveSummed("value", op.gradient());
}

void copy(Pullback& op) {
  refuseUnless(op.tensor("src").rank() <= op.self().rank(), "the source has more dimensions");
  op.give("self", zerosLike(op.gradient()));
  op.giveSummed("src", op.gradient());
}

void castOrCopy(Pullback& op) {
  refuseUnless(op.self().device() == op.result().device(), "it changes the device");
  op.give(op.self(), op.gradient());
  op.giveNothing("other");
}

void dependOnNothing(Pullback& op) {
  op.giveNothing("self");
}

Rules stepFunctions() {
  Rules rules;
  for (const std::string_view name : {"ceil", "floor", "round", "sgn", "sign", "trunc", "zero"}) {
    rules.push_back({name, through("zeros_like")});
  }
  return rules;
}

Rules creations() {
  Rules rules;
  for (const std::string_view name :
       {"detach", "empty_like", "full_like", "new_empty", "new_full", "new_ones", "new_zeros",
        "ones_like", "rand_like", "randn_like", "zeros_like"}) {
    rules.push_back({name, dependOnNothing});
  }
  return rules;
}

Rules functionsOfOneArgument() {
  return {
      {"abs", unary([](T g, T x, T) { return g * aten("sgn", {x}); })},
      {"acos", unary([](T g, T x, T) { return -g * rsqrt(1 - x * x); })},
      {"acosh", unary([](T g, T x, T) { return g * rsqrt(x * x - 1); })},
      {"asin", unary([](T g, T x, T) { return g * rsqrt(1 - x * x); })},
      {"asinh", unary([](T g, T x, T) { return g * rsqrt(x * x + 1); })},
      {"atan", unary([](T g, T x, T) { return g / (x * x + 1); })},
      {"atanh", unary([](T g, T x, T) { return g / (1 - x * x); })},
      {"cos", unary([](T g, T x, T) { return g * -aten("sin", {x}); })},
      {"cosh", unary([](T g, T x, T) { return g * aten("sinh", {x}); })},
      {"deg2rad", unary([](T g, T, T) { return g * (pi / 180); })},
      {"erf", unary([](T g, T x, T) { return exp(-(x * x)) * (2 * inv_sqrtpi) * g; })},
      {"erfc", unary([](T g, T x, T) { return exp(-(x * x)) * (-2 * inv_sqrtpi) * g; })},
      {"exp", unary([](T g, T, T y) { return g * y; })},
      {"exp2", unary([](T g, T, T y) { return g * y * ln2; })},
      {"expm1", unary([](T g, T, T y) { return g * (y + 1); })},
      {"frac", unary([](T g, T, T) { return g; })},
      {"log", unary([](T g, T x, T) { return g / x; })},
      {"log10", unary([](T g, T x, T) { return g / (x * ln10); })},
      {"log1p", unary([](T g, T x, T) { return g / (x + 1); })},
      {"log2", unary([](T g, T x, T) { return g / (x * ln2); })},
      {"nan_to_num", unary([](T g, T x, T) { return g * aten("isfinite", {x}); })},
      {"neg", unary([](T g, T, T) { return -g; })},
      {"rad2deg", unary([](T g, T, T) { return g * (180 / pi); })},
      {"reciprocal", unary([](T g, T, T y) { return -g * (y * y); })},
      {"rsqrt", unary([](T g, T, T y) { return g * -0.5 * power(y, 3); })},
      {"sin", unary([](T g, T x, T) { return g * aten("cos", {x}); })},
      {"sinh", unary([](T g, T x, T) { return g * aten("cosh", {x}); })},
      {"sqrt", unary([](T g, T, T y) { return g / (y * 2); })},
      {"square", unary([](T g, T x, T) { return g * (x * 2); })},
      {"tan", unary([](T g, T, T y) { return g * (y * y + 1); })},
  };
}

}  // namespace

Rules arithmeticRules() {
  Rules rules = {
      {"add", add},
      {"sub", subtract},
      {"rsub", subtractFrom},
      {"mul", multiply},
      {"div", divide},
      {"true_divide", divide},
      {"fmod", modulo("trunc")},
      {"remainder", modulo("floor")},
      {"addcmul", addProduct},
      {"addcdiv", addQuotient},
      {"lerp", interpolate},
      {"pow", exponentiate},
      {"atan2", arcTangentOfQuotient},
      {"hypot", hypotenuse},
      {"logaddexp", logOfSumOfExponentials},
      {"where", choose},
      {"masked_fill", fillMasked},
      {"fill", fill},
      {"copy", copy},
      {"clone", castOrCopy},
      {"contiguous", castOrCopy},
      {"to", castOrCopy},
      {"_to_copy", castOrCopy},
      {"type_as", castOrCopy},
      {"_autocast_to_full_precision", castOrCopy},
      {"_autocast_to_reduced_precision", castOrCopy},
  };
  for (const Rules& more : {functionsOfOneArgument(), stepFunctions(), creations()}) {
    rules.insert(rules.end(), more.begin(), more.end());
  }
  return rules;
}

}  // namespace fusewire
