// Special functions that no back end has, as formulas around fitted polynomials.

#include "tensorexpr/operators/pointwise/special_functions.h"

#include <numbers>
#include <ranges>
#include <span>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/special_polynomials.h"
#include "tensorexpr/operators/common/autocast.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

template <size_t Short, size_t Long>
Expr valueOf(const FittedPolynomial<Short, Long>& polynomial, const Expr& x) {
  const std::span<const double> coefficients = x.dtype() == DType::Float32
                                                   ? std::span<const double>(polynomial.forFloat32)
                                                   : polynomial.forFloat64;
  const Expr distance = x - polynomial.centre;
  Expr sum;
  for (const double coefficient : std::views::reverse(coefficients)) {
    const Expr term = constant(x.dtype(), coefficient);
    sum = sum.defined() ? multiplyAdd(sum, distance, term) : term;
  }
  return sum;
}

/// `rest` is `1 - x^2`, which the caller can have more exactly than `x` tells it.
Expr inverseErf(const Expr& x, const Expr& rest) {
  constexpr double kEndOfCentre = 6.25;
  const Expr w = -apply(Op::Log, {rest});
  const Expr tail = apply(Op::Sqrt, {w}) * valueOf(kErfinvTail, 1 / apply(Op::Log, {w}));
  const Expr ratio = select(gt(w, kEndOfCentre), tail, valueOf(kErfinvCentre, w));
  return x * select(eq(rest, 0), kInfinity, ratio);
}

Expr erfinv(const Expr& x) {
  return inverseErf(x, (1 - x) * (1 + x));
}

Expr normalQuantile(const Expr& p) {
  return inverseErf(2 * p - 1, 4 * p * (1 - p)) * std::numbers::sqrt2;
}

Expr digammaOfPositive(const Expr& x) {
  constexpr int kShift = 4;
  const Expr inverse = 1 / (x + kShift);
  const Expr square = inverse * inverse;
  Expr lower = inverse * 0.5 + square * valueOf(kDigammaRemainder, square);
  for (int step = kShift - 1; step >= 0; --step) {
    lower = lower + 1 / (x + step);
  }
  return apply(Op::Log, {x + kShift}) - lower;
}

Expr digamma(const Expr& x) {
  const Expr ofPositive = digammaOfPositive(select(lt(x, 0), 1 - x, x));
  const Expr fraction = x - apply(Op::Round, {x});
  const Expr angle = fraction * std::numbers::pi;
  // In this order, since a subnormal angle has lost digits.
  const Expr pole = apply(Op::Cos, {angle}) * (angle / apply(Op::Sin, {angle})) / fraction;
  const Expr reflected = select(eq(fraction, 0), kNan, ofPositive - pole);
  return select(eq(x, 0), -1 / x, select(lt(x, 0), reflected, ofPositive));
}

enum class Scaling : uint8_t { None, Exponential };

/// The modified Bessel function of the first kind, of order 0 or 1.
Lower bessel(int order, Scaling scaling) {
  return elementwise(Promotion::ToFloat, [=](const Expr& x) {
    constexpr double kEndOfNear = 8;
    const Expr size = absolute(x);
    const Expr near = order == 0 ? valueOf(kI0Near, x * x) : size * valueOf(kI1Near, x * x);
    const Expr far = order == 0 ? valueOf(kI0Far, 1 / size) : valueOf(kI1Far, 1 / size);
    const Expr root = apply(Op::Sqrt, {size});
    const Expr result =
        scaling == Scaling::None
            ? select(le(size, kEndOfNear), near, apply(Op::Exp, {size}) * far / root)
            : select(le(size, kEndOfNear), apply(Op::Exp, {-size}) * near, far / root);
    return order == 0 ? result : select(lt(x, 0), -result, result);
  });
}

Expr scaledErfcOfPositive(const Expr& x) {
  return valueOf(kErfcx, 1 - 2 * kErfcxPivot / (x + kErfcxPivot)) / (x + 0.5);
}

Expr scaledErfc(const Expr& x) {
  const Expr ofPositive = scaledErfcOfPositive(absolute(x));
  return select(lt(x, 0), 2 * apply(Op::Exp, {x * x}) - ofPositive, ofPositive);
}

Expr logOfNormalDistribution(const Expr& x) {
  const Expr t = x * (std::numbers::sqrt2 / 2);
  const Expr scaledTail = scaledErfcOfPositive(absolute(t)) * 0.5;
  return select(lt(x, 0), apply(Op::Log, {scaledTail}) - t * t,
                apply(Op::Log1p, {-scaledTail * apply(Op::Exp, {-t * t})}));
}

Lower ofWideFloats(Expr (*formula)(const Expr&)) {
  return [formula](Call& call) {
    const Elementwise op(call, Promotion::ToFloat, 1);
    refuseUnless(!isReducedFloat(op.dtype()), "it does not take half precision");
    return op.compute(formula);
  };
}

}  // namespace

Operators specialFunctionOperators() {
  return {
      {"aten::erfinv", widenedByCudaAutocast(elementwise(Promotion::ToFloat, erfinv))},
      {"aten::digamma", elementwise(Promotion::ToFloat, digamma)},
      {"aten::i0", bessel(0, Scaling::None)},
      {"aten::special_i0e", bessel(0, Scaling::Exponential)},
      {"aten::special_i1", bessel(1, Scaling::None)},
      {"aten::special_i1e", bessel(1, Scaling::Exponential)},
      {"aten::special_erfcx", ofWideFloats(scaledErfc)},
      {"aten::special_log_ndtr", ofWideFloats(logOfNormalDistribution)},
      {"aten::special_ndtri", ofWideFloats(normalQuantile)},
  };
}

}  // namespace fusewire
