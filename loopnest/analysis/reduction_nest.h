#pragma once

// Reductions with the work around them, before they are scheduled. Softmax is:
//
//     for i in rows:
//       m = largest over j in columns of x[i, j]
//       s = sum over j in columns of exp(x[i, j] - m)
//       for j in columns:
//         y[i, j] = exp(x[i, j] - m) * (1 / s)
//
// Everything runs over the same columns, so work that several passes share is one expression.

#include <vector>

#include "loopnest/analysis/nest.h"
#include "tensorexpr/ir/reduction.h"
#include "tensorexpr/ir/traversal.h"

namespace fusewire {

/// A reduction over all the columns of a row.
struct RowReduction {
  Reduction reduction;
  Expr result;  ///< Stands for its value in later reductions and in the statements.
};

/// No statement writes what another touches, or what a reduction reads.
struct ReductionNest {
  // Outermost first. Their bodies are ignored, and their iterations independent. No column loop is
  // empty.
  std::vector<For> rows;
  std::vector<For> columns;

  std::vector<RowReduction> reductions;
  /// The reductions are all scans or all sorts, as `Stage::along` says, and so each column has
  /// results of its own. There is then just one column loop, whose order counts.
  bool scansOrSorts = false;

  // Stores and checks.
  Stmts perElement;
  Stmts perRow;

  /// The operands of the reductions, and what the statements evaluate.
  Exprs expressions() const;
  Exprs results() const;

  /// Applies `rewriter` to `expressions()`.
  void rewrite(Rewriter& rewriter);

  /// For a nest without reductions: perfect nests that do the same.
  Stmts toPointwiseNests() const;
};

/// Of a nest, those nodes that are the same along a row, apart from uniform ones and indices. Only
/// the largest under `roots` count.
Exprs rowValuesIn(const ReductionNest& nest, const Exprs& roots);

}  // namespace fusewire
