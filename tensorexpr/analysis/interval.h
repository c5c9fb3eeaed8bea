#pragma once

#include <cstdint>
#include <limits>

namespace fusewire {

/// Inclusive bounds of an integer. Arithmetic on them gives bounds of the result.
struct Interval {
  static constexpr int64_t kUnboundedBelow = std::numeric_limits<int64_t>::min();
  static constexpr int64_t kUnboundedAbove = std::numeric_limits<int64_t>::max();

  int64_t min = kUnboundedBelow;
  int64_t max = kUnboundedAbove;

  bool isFinite() const { return min != kUnboundedBelow && max != kUnboundedAbove; }
  bool isPoint() const { return min == max && isFinite(); }

  bool operator==(const Interval&) const = default;
};

Interval operator+(Interval a, Interval b);
Interval operator-(Interval a, Interval b);
Interval operator*(Interval a, Interval b);
Interval floorDivBounds(Interval dividend, Interval divisor);
Interval floorModBounds(Interval dividend, Interval divisor);

/// The smallest interval that holds both.
Interval hull(Interval a, Interval b);

}  // namespace fusewire
