#pragma once

#include <array>
#include <cstddef>

namespace fusewire {

/// A function on [0, limit], as one polynomial in `x - centre` for each of a few intervals. Each
/// row of the table fits in registers, where a single permutation looks it up for all lanes.
///
/// The exponent and the first `mantissaBits` of `x + offset` select the interval, modulo `kPieces`.
/// So the intervals are short near 0, where the function bends, and grow as it levels off.
template <size_t kPieces, size_t kDegree>
struct PiecewisePolynomial {
  using Row = std::array<float, kPieces>;

  float offset;
  int mantissaBits;
  float limit;
  /// The first piece gives `f(x) - x`, for a slope at 0 that a float holds too poorly.
  bool addsArgument;
  Row centres;
  std::array<Row, kDegree + 1> coefficients;
};

}  // namespace fusewire
