#pragma once

#include <cstdint>

#include "tensorexpr/ir/expr.h"

namespace fusewire {

/// How many terms become one value. A schedule may combine them in any order.
///
/// Operands are no reduced floats. From `Deviations` on, the second operand is the same for all
/// terms, and comes from an earlier reduction of the first. Knowing that, a schedule can do both
/// reductions on one part of a long row at a time, and so read the row from memory once.
enum class Reducer : uint8_t {
  Sum,      ///< Not of `Bool`.
  Product,  ///< Not of `Bool`.
  Max,      ///< NaN if any term is. Of `Bool` it is "any".
  Min,
  /// The largest float that is no NaN, or the lowest finite one if that is larger. It is cheaper
  /// than `Max`, and all that a shift for `Exponentials` needs.
  Largest,
  LogAddExp,  ///< `log(exp(a) + exp(b))`, with no overflow.
  /// (integer key, item): no single value, but the items in the stable order of their keys. Only
  /// for a `ScanOrSort`, with lines of at most `kLongestSortedLine`.
  Sorted,

  Deviations,  ///< (value, centre): the sum of `value - centre`. The centre is near the mean.
  SquaredDeviations,  ///< Likewise, of its square.
  Exponentials,  ///< (value, shift): the sum of `exp(value - shift)`. No value is above the shift.
  /// (value, its `Max`, integer position): the least position at which the value is that, or NaN.
  ArgMax,
  ArgMin,
};

constexpr int64_t kLongestSortedLine = 512;

/// The reducer by which the terms of `reducer` combine.
Reducer combinerOf(Reducer reducer);

/// One term of a reduction, and how the terms combine.
struct Reduction {
  Reducer reducer = Reducer::Sum;
  Exprs operands;

  DType dtype() const;
  Expr term() const;
  /// The result for no terms.
  Expr identity() const;
  /// Of two terms, or of two results over different terms.
  Expr combine(const Expr& a, const Expr& b) const;
  /// Whether `combine` is an addition of floats, whose errors pile up.
  bool addsFloats() const;

  bool operator==(const Reduction&) const = default;
};

}  // namespace fusewire
