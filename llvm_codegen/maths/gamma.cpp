// lgamma(x) is a polynomial times its two zeros up to 8, and Stirling's series above that. Below
// 1/2 it is lgamma(x + 1) - log(x). The arithmetic is in float64, since each form rounds often.

#include "llvm_codegen/maths/coefficients.h"
#include "llvm_codegen/maths/functions.h"

namespace fusewire {
namespace {

/// `reciprocal` is that of x + 2.
Floats nearZeros(Floats x, Floats reciprocal) {
  const Floats u = mulAdd(reciprocal, -4, x.constant(1));
  return (x - x.constant(1)) * (x - x.constant(2)) * polynomial(u, kLgammaOverZeros);
}

Floats stirlingSeries(Floats x, Floats reciprocal, Floats logarithm) {
  constexpr double kHalfLogOfTwoPi = 0.9189385332046727;
  const Floats terms = mulAdd(reciprocal * reciprocal, -1.0F / 360, x.constant(1.0 / 12));
  const Floats tail = mulAdd(terms, reciprocal, x.constant(kHalfLogOfTwoPi - 0.5));
  return mulAdd(x - x.constant(0.5), logarithm - x.constant(1), tail);
}

}  // namespace

Floats inlineLgamma(Floats x) {
  Value* isSmall = x < x.constant(0.5);
  Value* isLarge = x.constant(8) < x;
  const Floats wide = widened(x);
  const Floats logarithm = widenedLog(x);
  const Floats shifted = choose(isSmall, wide + wide.constant(1), wide);
  const Floats reciprocal = wide.constant(1) / choose(isLarge, wide, shifted + wide.constant(2));
  // Adding 0 makes the zero at 1 positive.
  const Floats moderate =
      nearZeros(shifted, reciprocal) + choose(isSmall, -logarithm, wide.constant(0));
  const Floats result = choose(isLarge, stirlingSeries(wide, reciprocal, logarithm), moderate);
  return withSleefWhere(x < x.constant(0), Op::Lgamma, x, narrowed(result));
}

}  // namespace fusewire
