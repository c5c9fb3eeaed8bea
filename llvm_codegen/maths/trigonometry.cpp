// x = n pi / 2 + r. The low bits of n choose between sin(r) and cos(r), and give the sign.

#include <array>
#include <numbers>

#include "llvm_codegen/maths/coefficients.h"
#include "llvm_codegen/maths/functions.h"

namespace fusewire {
namespace {

/// These add up to pi / 2. Each is rounded down, as a negative one would turn -0 into 0.
constexpr std::array kHalfPiParts = {0x1.921fb4p0F, 0x1.4442dp-24F, 0x1.846988p-48F};

/// Up to here, a sweep of all inputs found that those parts keep the error below 1.6 ULP.
constexpr float kLargestReducible = 0x1p17F;

Floats sineAfterQuarterTurns(Floats x, int turns) {
  IrBuilder& builder = x.builder();
  const Floats bias = x.constant(kRoundingBias + static_cast<float>(turns));
  const Floats quadrant = mulAdd(x, 2 * std::numbers::inv_pi_v<float>, bias);
  const Floats n = quadrant - bias;
  Floats r = x;
  for (const float part : kHalfPiParts) {
    r = mulAdd(n, -part, r);
  }

  const Floats square = r * r;
  const Floats cube = mulAdd(square, r, x.constant(0));  // Never -0, so that sin(-0) is.
  const Floats sine = mulAdd(polynomial(square, kSinTail), cube, r);
  const Floats cosine = mulAdd(polynomial(square, kCosTail), square, x.constant(1));

  Value* isOdd = builder.CreateIsNotNull(builder.CreateAnd(quadrant.bits(), 1));
  Value* sign = builder.CreateShl(builder.CreateAnd(quadrant.bits(), 2), 30);
  return x.withBits(builder.CreateXor(choose(isOdd, cosine, sine).bits(), sign));
}

Floats withSleefIfHuge(Op op, Floats x, Floats usual) {
  return withSleefWhere(x.constant(kLargestReducible) < magnitude(x), op, x, usual);
}

}  // namespace

Floats inlineSin(Floats x) {
  return withSleefIfHuge(Op::Sin, x, sineAfterQuarterTurns(x, 0));
}

Floats inlineCos(Floats x) {
  return withSleefIfHuge(Op::Cos, x, sineAfterQuarterTurns(x, 1));
}

}  // namespace fusewire
