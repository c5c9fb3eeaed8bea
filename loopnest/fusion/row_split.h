#pragma once

#include <vector>

#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// A loop variable, or its quotient or remainder by something that divides its limit.
struct Digit {
  Expr variable;
  Expr value;
  Expr extent;
  Expr scale;  ///< A variable is the sum of its digits' values, each times its scale.

  static Digit whole(const Expr& variable);
  bool operator==(const Digit&) const = default;
};

/// An iteration space as rows, each of which runs over the same columns.
struct RowSplit {
  std::vector<Digit> rows;
  std::vector<Digit> columns;

  bool operator==(const RowSplit&) const = default;
};

/// The longest rows along which `indices` do not change. For `[n, c / 4]` over n, c and w, the
/// columns are `c % 4` and w.
RowSplit splitIntoRows(const Exprs& variables, const Exprs& indices, Assumptions& assume);

Exprs valuesOf(const std::vector<Digit>& digits);
Exprs extentsOf(const std::vector<Digit>& digits);

}  // namespace fusewire
