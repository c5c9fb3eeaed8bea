#include "loopnest/analysis/reduction_nest.h"

#include <algorithm>

#include "tensorexpr/ir/stmt_traversal.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {

Exprs ReductionNest::expressions() const {
  Exprs all;
  for (const RowReduction& rowReduction : reductions) {
    std::ranges::copy(rowReduction.reduction.operands, std::back_inserter(all));
  }
  std::ranges::copy(allExpressionsOf(Block{{Block{perElement}, Block{perRow}}}),
                    std::back_inserter(all));
  return all;
}

Exprs ReductionNest::results() const {
  Exprs all;
  std::ranges::transform(reductions, std::back_inserter(all), &RowReduction::result);
  return all;
}

void ReductionNest::rewrite(Rewriter& rewriter) {
  for (RowReduction& rowReduction : reductions) {
    rowReduction.reduction.operands = rewriter(rowReduction.reduction.operands);
  }
  for (Stmts* statements : {&perElement, &perRow}) {
    for (Stmt& statement : *statements) {
      statement = rewriteExprs(statement, rewriter);
    }
  }
}

Stmts ReductionNest::toPointwiseNests() const {
  ensure(reductions.empty(), "a pointwise nest has no reductions");
  Stmts nests;
  if (!perRow.empty()) {
    nests.push_back(Nest{rows, Block{perRow}}.toStmt());
  }
  if (!perElement.empty()) {
    nests.push_back(Nest{rows, Nest{columns, Block{perElement}}.toStmt()}.toStmt());
  }
  return nests;
}

Exprs rowValuesIn(const ReductionNest& nest, const Exprs& roots) {
  const ExprSet byColumn = dependentsOf(variablesOf(nest.columns), roots);
  const auto isRowValue = [&](const Expr& node) {
    return !byColumn.contains(node) && node.dtype() != DType::Index;
  };
  return largestNodes(roots, isRowValue, [](const Expr& node) { return node->uniform; });
}

}  // namespace fusewire
