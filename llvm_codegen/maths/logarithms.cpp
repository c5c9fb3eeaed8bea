// log(x) = log(1 + f) - k log(2), where 1 + f = x 2^k lies in [0.75, 1.5).
//
// The special cases all ride on k, which is infinite for 0 and infinity, and NaN below 0. It is the
// negated exponent because the zero that it then adds is -0, which changes no sign.

#include <limits>
#include <numbers>

#include "llvm_codegen/maths/coefficients.h"
#include "llvm_codegen/maths/functions.h"

namespace fusewire {
namespace {

using Limits = std::numeric_limits<float>;

struct Normalised {
  Floats mantissa;
  Floats k;
};

Normalised normaliseWithAvx512(Floats x) {
  constexpr int kAroundOneAndNanIfNegative = 0b1111;
  const auto exponentOf = [](Floats value) {
    return callAvx512(llvm::Intrinsic::x86_avx512_mask_getexp_ps_512, {value});
  };
  const Floats mantissa =
      callAvx512(llvm::Intrinsic::x86_avx512_mask_getmant_ps_512, {x}, kAroundOneAndNanIfNegative);
  return {mantissa, exponentOf(mantissa) - exponentOf(x)};
}

Normalised normaliseWithIntegers(Floats x) {
  IrBuilder& builder = x.builder();
  const Floats zero = x.constant(0);
  const Floats infinity = x.constant(Limits::infinity());

  Value* isSubnormal = x < x.constant(Limits::min());
  Value* bits = (x * choose(isSubnormal, x.constant(1 << kMantissaBits), x.constant(1))).bits();
  Value* exponent =
      builder.CreateAShr(builder.CreateSub(bits, x.constant(0.75).bits()), kMantissaBits);
  const Floats mantissa =
      x.withBits(builder.CreateSub(bits, builder.CreateShl(exponent, kMantissaBits)));

  Floats k = choose(isSubnormal, x.constant(kMantissaBits), zero) -
             x.with(builder.CreateSIToFP(exponent, x.value()->getType()));
  k = choose(zero < x, k, infinity);
  k = choose(x < infinity, k, -x);
  return {mantissa, choose(x < zero, x.constant(Limits::quiet_NaN()), k)};
}

Normalised normalise(Floats x) {
  return x.hasAvx512() ? normaliseWithAvx512(x) : normaliseWithIntegers(x);
}

Floats naturalLogarithm(Floats f, Floats k) {
  const Floats nearOne = mulAdd(polynomial(f, kLogTail), f * f, f);
  return mulAdd(k, -std::numbers::ln2_v<float>, nearOne);
}

}  // namespace

Floats inlineLog(Floats x) {
  const auto [mantissa, k] = normalise(x);
  return naturalLogarithm(mantissa - x.constant(1), k);
}

Floats widenedLog(Floats x) {
  const auto [mantissa, k] = normalise(x);
  const Floats f = mantissa - x.constant(1);
  const Floats nearOne = widened(f) + widened(polynomial(f, kLogTail) * (f * f));
  return mulAdd(widened(k), nearOne.constant(-std::numbers::ln2), nearOne);
}

Floats inlineLog2(Floats x) {
  const auto [mantissa, k] = normalise(x);
  const Floats f = mantissa - x.constant(1);
  return mulAdd(f, std::numbers::log2e_v<float>, polynomial(f, kLog2Tail) * f) - k;
}

Floats inlineLog10(Floats x) {
  // Both parts are positive, so that an infinite k gives infinities of one sign.
  constexpr float kLog10Of2High = 0x1.344134p-2F;
  constexpr auto kLog10Of2Low =
      static_cast<float>((std::numbers::ln2 / std::numbers::ln10) - kLog10Of2High);
  const auto [mantissa, k] = normalise(x);
  const Floats f = mantissa - x.constant(1);
  const Floats tail = mulAdd(k, -kLog10Of2Low, polynomial(f, kLog10Tail) * f);
  return mulAdd(k, -kLog10Of2High, mulAdd(f, std::numbers::log10e_v<float>, tail));
}

/// The sum 1 + x only chooses k. Then f = x 2^k - (1 - 2^k) keeps the bits that the sum lost.
Floats inlineLog1p(Floats x) {
  const Floats one = x.constant(1);
  const Floats k = normalise(x + one).k;
  const Floats scale = scaled(one, k);
  const Floats f = mulAdd(x, scale, -(one - scale));
  // An infinite k makes f a NaN, which must not reach the result.
  return naturalLogarithm(greater(f, x.constant(-0.5)), k);
}

}  // namespace fusewire
