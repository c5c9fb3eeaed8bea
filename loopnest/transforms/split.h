#pragma once

// Splitting a loop in two, by a factor that is uniform and positive. A symbolic factor may also be
// 0 if it divides the extent.

#include <utility>

#include "loopnest/transforms/legality.h"

namespace fusewire {

struct SplitWithTail {
  Stmt main;  ///< Empty if the extent is known to be below the factor.
  Stmt tail;  ///< Empty if the factor is known to divide the extent.

  Stmt toStmt() const { return Block{{main, tail}}; }
};

///     for i < n:        for i_outer < n / 4:
///       f(i)       ->     for i_inner < 4:
///                           f(i_outer * 4 + i_inner)
///                       for i_tail < n % 4:
///                         f(n / 4 * 4 + i_tail)
SplitWithTail splitWithTail(const Stmt& stmt, const Expr& factor);

///     for i < n:        for i_outer < (n + 3) / 4:
///       f(i)       ->     for i_inner < min(4, n - i_outer * 4):
///                           f(i_outer * 4 + i_inner)
Stmt splitClamped(const Stmt& stmt, const Expr& factor);
Stmt splitClamped(const Stmt& stmt, int64_t factor);

/// The two loops that `splitClamped` makes of `loop`, without bodies.
std::pair<For, For> splitHeader(const For& loop, const Expr& factor);

///     for i < n:        for i_outer < (n + 3) / 4:
///       f(i)       ->     for i_inner < 4:
///                           if i_inner < n - i_outer * 4:
///                             f(i_outer * 4 + i_inner)
Stmt splitWithMask(const Stmt& loop, int64_t factor);

/// Runs the outermost `depth` loops of a perfect nest to their variables' limits, and masks what
/// is inside them.
///
///     for i < min(4, m):        for i < 4:
///       f(i)               ->     if i < m:
///                                   f(i)
Stmt maskToLimits(const Stmt& stmt, size_t depth);

}  // namespace fusewire
