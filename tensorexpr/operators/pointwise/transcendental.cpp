// Exponentials, logarithms, trigonometry and special functions.

#include <numbers>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/common/autocast.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/operators/families.h"

namespace fusewire {
namespace {

using enum Promotion;

Lower function(ElementFormula formula) {
  return elementwise(ToFloat, std::move(formula));
}

Expr sinc(const Expr& x) {
  const Expr angle = x * std::numbers::pi;
  return select(eq(x, 0), 1, apply(Op::Sin, {angle}) / angle);
}

Expr entropy(const Expr& x) {
  const Expr inDomain = select(eq(x, 0), 0, -x * apply(Op::Log, {x}));
  return select(lt(x, 0), -kInfinity, inDomain);
}

/// In the base of `exponential`. `logOfE` is the logarithm of e in that base.
Lower logOfSum(Op exponential, double logOfE) {
  return elementwise(FloatOnly, [=](const Expr& a, const Expr& b) {
    // Equal infinities have no difference, but are their own result.
    const Expr distance = select(eq(a, b), 0, absolute(a - b));
    const Expr gain = apply(Op::Log1p, {apply(exponential, {-distance})});
    return multiplyAdd(gain, constant(a.dtype(), logOfE), atLeast(a, b));
  });
}

/// `x * logarithm(y)`, where a zero `x` overrides all but NaN.
Lower timesLogarithm(Op logarithm) {
  return [logarithm](Call& call) {
    const Elementwise op(call, ToFloat, 2);
    return op.compute([&](const Expr& x, const Expr& y) {
      const Expr factor = roundedTo(op.isCpu() ? op.dtype() : op.mathType(), apply(logarithm, {y}));
      return select(eq(x, 0) & ~isNan(y), 0, x * factor);
    });
  };
}

Value logit(Call& call) {
  const Elementwise op(call, ToFloat, 1);
  const DType stepType = op.isCpu() ? op.dtype() : op.mathType();
  const Expr eps =
      op.parameter(call.has("eps") ? call.scalar("eps") : floatNumber(-1), Rounded::OnCpu);
  return op.compute([&](const Expr& x) {
    const Expr clamped = select(lt(x, eps), eps, atMost(x, roundedTo(stepType, 1 - eps)));
    const Expr p = select(lt(eps, 0), x, clamped);
    return apply(Op::Log, {roundedTo(stepType, p / roundedTo(stepType, 1 - p))});
  });
}

/// Eager runs it as four operators, each of which rounds and lays out its result.
Value normalDistribution(Call& call) {
  Lowering& lowering = call.lowering();
  const auto withNumber = [&](const Tensor& tensor, Op operation, double number) {
    Elementwise op(lowering, ToFloat, {tensor, asOperand(floatNumber(number))});
    op.keepPrecision(1);
    return op.compute(operation);
  };
  const Tensor scaled = withNumber(call.tensor("self"), Op::Mul, std::numbers::sqrt2 / 2);
  const Tensor centred = Elementwise(lowering, ToFloat, {scaled}).compute(Op::Erf);
  return withNumber(withNumber(centred, Op::Add, 1), Op::Mul, 0.5);
}

}  // namespace

Operators transcendentalOperators() {
  return {
      {"aten::exp", widenedByCudaAutocast(function(Op::Exp))},
      {"aten::exp2", function(Op::Exp2)},
      {"aten::expm1", widenedByCudaAutocast(function(Op::Expm1))},
      {"aten::log", widenedByCudaAutocast(function(Op::Log))},
      {"aten::log2", widenedByCudaAutocast(function(Op::Log2))},
      {"aten::log10", widenedByCudaAutocast(function(Op::Log10))},
      {"aten::log1p", widenedByCudaAutocast(function(Op::Log1p))},
      {"aten::logaddexp", logOfSum(Op::Exp, 1)},
      {"aten::logaddexp2", logOfSum(Op::Exp2, std::numbers::log2e)},
      {"aten::logit", logit},
      {"aten::xlogy", timesLogarithm(Op::Log)},
      {"aten::special_xlog1py", timesLogarithm(Op::Log1p)},
      {"aten::special_entr", function(entropy)},
      {"aten::sin", function(Op::Sin)},
      {"aten::cos", function(Op::Cos)},
      {"aten::tan", widenedByCudaAutocast(function(Op::Tan))},
      {"aten::asin", widenedByCudaAutocast(function(Op::Asin))},
      {"aten::acos", widenedByCudaAutocast(function(Op::Acos))},
      {"aten::atan", function(Op::Atan)},
      {"aten::atan2", widenedByCudaAutocast(function(Op::Atan2))},
      {"aten::sinc", function(sinc)},
      {"aten::sinh", widenedByCudaAutocast(function(Op::Sinh))},
      {"aten::cosh", widenedByCudaAutocast(function(Op::Cosh))},
      {"aten::tanh", function(Op::Tanh)},
      {"aten::asinh", function(Op::Asinh)},
      {"aten::acosh", function(Op::Acosh)},
      {"aten::atanh", function(Op::Atanh)},
      {"aten::erf", function(Op::Erf)},
      {"aten::erfc", function(Op::Erfc)},
      {"aten::special_ndtr", normalDistribution},
      {"aten::lgamma", function(Op::Lgamma)},
  };
}

}  // namespace fusewire
