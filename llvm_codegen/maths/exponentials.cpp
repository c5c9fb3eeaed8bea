// exp(x) = 2^n exp(r), where n is the integer nearest to x / log(2) and r is what remains.

#include <numbers>

#include "llvm_codegen/maths/coefficients.h"
#include "llvm_codegen/maths/functions.h"

namespace fusewire {
namespace {

constexpr float kLn2High = std::numbers::ln2_v<float>;
constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);

Floats nearestMultipleOfLn2(Floats x) {
  const Floats bias = x.constant(kRoundingBias);
  return mulAdd(x, std::numbers::log2e_v<float>, bias) - bias;
}

/// The result is 2^n (1 + r P(r)).
struct Reduced {
  Floats n;
  Floats r;
};

/// `doubling` is the step in x that doubles the result.
Floats exponential(Floats x, float doubling, std::span<const float> tail,
                   llvm::function_ref<Reduced(Floats)> reduce) {
  const auto evaluate = [&](Floats argument) {
    const auto [n, r] = reduce(argument);
    return scaled(mulAdd(polynomial(r, tail), r, x.constant(1)), n);
  };
  if (!x.hasAvx512()) {
    const float limit = kLargestAvx2Scale * doubling;
    return evaluate(lesser(x.constant(limit), greater(x.constant(-limit), x)));
  }
  // Lanes that underflow are masked off, since a microcode assist for them would make this 30 times
  // slower, and masked attention scores are full of them. No upper bound is needed: however wrong r
  // gets, a polynomial of even degree stays positive, and scaling by a huge n gives infinity. By an
  // infinite n it does so even from a NaN.
  constexpr float kRoundsToZero = -150.5;
  return choose(x < x.constant(kRoundsToZero * doubling), x.constant(0), evaluate(x));
}

}  // namespace

Floats inlineExp(Floats x) {
  return exponential(x, kLn2High, kExpTail, [](Floats argument) {
    const Floats n = nearestMultipleOfLn2(argument);
    return Reduced{n, mulAdd(n, -kLn2Low, mulAdd(n, -kLn2High, argument))};
  });
}

Floats inlineExp2(Floats x) {
  return exponential(x, 1, kExp2Tail, [](Floats argument) {
    const Floats bias = argument.constant(kRoundingBias);
    const Floats n = (argument + bias) - bias;
    return Reduced{n, argument - n};
  });
}

/// 2^n ((1 - 2^-n) + r + r^2 P(r)). The first terms cancel, so r's exact part is added first.
Floats inlineExpm1(Floats x) {
  constexpr float kAlwaysMinusOne = -18;
  constexpr float kAlwaysInfinite = 89;
  const Floats bounded =
      lesser(x.constant(kAlwaysInfinite), greater(x.constant(kAlwaysMinusOne), x));
  const Floats n = nearestMultipleOfLn2(bounded);
  const Floats high = mulAdd(n, -kLn2High, bounded);
  const Floats low = n * x.constant(-kLn2Low);
  const Floats r = high + low;

  const Floats one = x.constant(1);
  const Floats head = (one - scaled(one, -n)) + high;
  const Floats tail = mulAdd(polynomial(r, kExpm1Tail) * r, r, low);
  return withSignOf(x, scaled(head + tail, n));
}

}  // namespace fusewire
