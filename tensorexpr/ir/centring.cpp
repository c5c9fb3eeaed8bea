#include "tensorexpr/ir/centring.h"

#include <limits>

#include "tensorexpr/ir/builders.h"

namespace fusewire {
namespace {

/// No row is this long. A larger divisor would make more small terms subnormal, and so slow.
constexpr double kTermDivisor = 0x1p40;

}  // namespace

Expr centreTerm(const Expr& value) {
  return value * (1 / kTermDivisor);
}

Expr centreOf(const Expr& sumOfTerms, const Expr& count) {
  const double largest = sumOfTerms.dtype() == DType::Float32 ? std::numeric_limits<float>::max()
                                                              : std::numeric_limits<double>::max();
  const Expr mean = sumOfTerms / count * kTermDivisor;
  // Roundings can carry the mean of the largest finite values just past them.
  const Expr clamped =
      select(gt(mean, largest), largest, select(lt(mean, -largest), -largest, mean));
  return select(lt(apply(Op::Abs, {sumOfTerms}), largest), clamped, mean);
}

Expr deviationScale(const Expr& centre) {
  const double huge = centre.dtype() == DType::Float32 ? 0x1p64 : 0x1p512;
  return select(gt(apply(Op::Abs, {centre}), huge), constant(centre.dtype(), 1 / huge), 1);
}

}  // namespace fusewire
