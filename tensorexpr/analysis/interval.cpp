#include "tensorexpr/analysis/interval.h"

#include <algorithm>

namespace fusewire {
namespace {

/// Holds any sum or product of two ends exactly.
using Wide = __int128_t;

/// An unbounded end becomes so large that it saturates whatever is added to it.
Wide widen(int64_t end) {
  const bool unbounded = end == Interval::kUnboundedBelow || end == Interval::kUnboundedAbove;
  return unbounded ? Wide{end} * 4 : Wide{end};
}

/// An end that has overflowed says nothing, on whichever side it did.
Interval narrow(Wide min, Wide max) {
  const auto fits = [](Wide end) {
    return end > Interval::kUnboundedBelow && end < Interval::kUnboundedAbove;
  };
  return {fits(min) ? static_cast<int64_t>(min) : Interval::kUnboundedBelow,
          fits(max) ? static_cast<int64_t>(max) : Interval::kUnboundedAbove};
}

Wide floorQuotient(Wide dividend, Wide positiveDivisor) {
  return dividend / positiveDivisor - (dividend % positiveDivisor < 0 ? 1 : 0);
}

}  // namespace

Interval operator+(Interval a, Interval b) {
  return narrow(widen(a.min) + widen(b.min), widen(a.max) + widen(b.max));
}

Interval operator-(Interval a, Interval b) {
  return narrow(widen(a.min) - widen(b.max), widen(a.max) - widen(b.min));
}

Interval operator*(Interval a, Interval b) {
  // An unbounded end times anything but 0 is at least as far out as -kUnboundedAbove.
  const auto [min, max] = std::minmax(
      {Wide{a.min} * b.min, Wide{a.min} * b.max, Wide{a.max} * b.min, Wide{a.max} * b.max});
  return narrow(min == -Interval::kUnboundedAbove ? min - 1 : min, max);
}

Interval floorDivBounds(Interval dividend, Interval divisor) {
  if (divisor.min < 0) {
    return {};
  }
  const Wide smallest = std::max<int64_t>(divisor.min, 1);
  const Wide largest = std::max<int64_t>(divisor.max, 1);
  Interval result;
  if (dividend.min != Interval::kUnboundedBelow) {
    result.min =
        static_cast<int64_t>(floorQuotient(dividend.min, dividend.min < 0 ? smallest : largest));
  }
  if (dividend.max != Interval::kUnboundedAbove) {
    result.max =
        static_cast<int64_t>(floorQuotient(dividend.max, dividend.max < 0 ? largest : smallest));
  }
  return divisor.min == 0 ? hull(result, {0, 0}) : result;
}

Interval floorModBounds(Interval dividend, Interval divisor) {
  if (divisor.min < 0) {
    return {};
  }
  Interval result{.min = 0};
  if (divisor.max != Interval::kUnboundedAbove) {
    result.max = std::max<int64_t>(divisor.max - 1, 0);
  }
  if (dividend.min >= 0) {
    result.max = std::min(result.max, dividend.max);
  }
  return result;
}

Interval hull(Interval a, Interval b) {
  return {std::min(a.min, b.min), std::max(a.max, b.max)};
}

}  // namespace fusewire
