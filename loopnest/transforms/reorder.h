#pragma once

#include <vector>

#include "loopnest/transforms/legality.h"

namespace fusewire {

/// Permutes the outermost loops of a perfect nest: the one at depth `order[d]` moves to depth `d`.
/// The loops that move, and those between them, must be independent, and no loop may leave one
/// that its extent depends on.
///
///     for i < n:          for j < m:
///       for j < m:   ->     for i < n:          with order {1, 0}
///         f(i, j)             f(i, j)
Stmt reorder(const Stmt& stmt, const std::vector<size_t>& order);

/// Moves the loop at depth `from` to depth `to`, past those in between.
Stmt moveLoop(const Stmt& nest, size_t from, size_t to);

/// Splits the outermost two loops, clamped, and puts both outer parts first.
///
///     for i < 64:          for i_outer < 8:
///       for j < 64:          for j_outer < 4:
///         f(i, j)      ->      for i_inner < 8:
///                                for j_inner < 16:
///                                  f(i_outer * 8 + i_inner, j_outer * 16 + j_inner)
Stmt tile(const Stmt& nest, int64_t rows, int64_t columns);

}  // namespace fusewire
