#include "loopnest/schedulers/gpu/alignment.h"

#include "loopnest/transforms/legality.h"
#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/analysis/polynomial.h"
#include "tensorexpr/ir/atomic_update.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

/// A uniform condition under which `index` is a multiple of `divisor` in every iteration.
Expr isAlwaysMultiple(const Expr& index, int64_t divisor) {
  Expr condition = boolConstant(true);
  for (const ScaledProduct& part : groupByVaryingFactors(Polynomial(index))) {
    condition = condition & eq(floorMod(part.scale.toExpr(), divisor), 0);
  }
  return condition;
}

Expr alignmentCondition(const For& loop, const Buffer& buffer, const Expr& address,
                        const Misalignments& misalignments) {
  if (strideIn(address, loop.variable) != indexConstant(1)) {
    return boolConstant(false);
  }
  const Expr condition = isAlwaysMultiple(address - loop.variable, loop.lanes);
  const auto misalignment = misalignments.find(buffer.name);
  if (misalignment == misalignments.end()) {
    return condition;
  }
  return condition & eq(floorMod(misalignment->second, loop.lanes * byteSize(buffer.dtype)), 0);
}

}  // namespace

AlignedLoop markAligned(const Stmt& vectorLoop, const Misalignments& misalignments,
                        bool marksSums) {
  const auto* loop = vectorLoop.as<For>();
  if (loop == nullptr || !loop->extent.is(loop->lanes)) {
    throw IllegalTransform("the statement is not an unmasked vector loop");
  }
  AlignedLoop result{.condition = boolConstant(true)};
  const auto canAlign = [&](const Buffer& buffer, const Expr& address) {
    const Expr condition = alignmentCondition(*loop, buffer, address, misalignments);
    if (condition.is(0)) {
      return false;
    }
    result.condition = result.condition & condition;
    ++result.marked;
    return true;
  };

  Rewriter markLoads([&](const Expr& node) {
    if (node.op() != Op::Load || !node->loadPredicate().is(1)) {
      return node;
    }
    ExprNode marked = *node;
    marked.aligned = canAlign(node->buffer, node.operand(0));
    return Expr::intern(std::move(marked));
  });
  result.loop = rewriteStmts(rewriteExprs(vectorLoop, markLoads), [&](const Stmt& stmt) -> Stmt {
    const auto* store = stmt.as<Store>();
    if (store == nullptr ||
        (store->kind != StoreKind::Assign && !(marksSums && canAddAsVector(*store, loop->lanes)))) {
      return stmt;
    }
    Store marked = *store;
    marked.aligned = canAlign(marked.buffer, marked.indices.front());
    return marked;
  });
  return result;
}

}  // namespace fusewire
