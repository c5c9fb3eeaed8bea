#pragma once

// Questions about `Index` expressions. "Unknown" is always a possible answer.

#include <optional>

#include "tensorexpr/ir/expr.h"

namespace fusewire {

/// Inclusive bounds that are uniform expressions.
struct SymbolicRange {
  Expr min;
  Expr max;
};

/// Bounds of `index` over all values of its loop variables.
std::optional<SymbolicRange> rangeOf(const Expr& index);

bool provablyNonNegative(const Expr& index);

/// `stride`, where `index` is `base + stride * variable` and neither contains `variable`.
/// It is 0 if `index` does not contain `variable`.
std::optional<Expr> strideIn(const Expr& index, const Expr& variable);

/// `quotient`, where `dividend` is `quotient * divisor` for all values of the symbols.
std::optional<Expr> exactQuotient(const Expr& dividend, const Expr& divisor);

/// An index as `base + offset`. Two that differ by a constant have the same `base`.
struct OffsetIndex {
  Expr base;
  int64_t offset = 0;
};
OffsetIndex splitOffset(const Expr& index);

}  // namespace fusewire
