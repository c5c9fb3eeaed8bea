#include "loopnest/schedulers/common/canonical_nest.h"

#include <algorithm>
#include <numeric>

#include "loopnest/analysis/nest.h"
#include "loopnest/transforms/bind.h"
#include "loopnest/transforms/flatten.h"
#include "loopnest/transforms/fuse.h"
#include "loopnest/transforms/reorder.h"
#include "loopnest/transforms/split.h"
#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

/// More streams of stores than this outrun a core's write buffers.
constexpr size_t kMaxFusedStatements = 12;

bool isWorthFusing(const Nest& a, const Nest& b) {
  return std::ranges::equal(a.loops, b.loops, {}, &For::extent, &For::extent) &&
         statementsOf(a.body).size() + statementsOf(b.body).size() <= kMaxFusedStatements;
}

/// Splits one loop over `i`, where the body has `i / d` or `i % d` and `d` divides the extent.
std::optional<Stmt> splitOneDividedLoop(const Stmt& stmt) {
  const Nest nest = Nest::of(stmt);
  for (const Expr& node : allNodesOf(nest.body)) {
    if ((node.op() != Op::FloorDiv && node.op() != Op::FloorMod) || !node.operand(1)->uniform) {
      continue;
    }
    const auto loop = std::ranges::find(nest.loops, node.operand(0), &For::variable);
    const Expr& divisor = node.operand(1);
    if (loop != nest.loops.end() && provablyNonNegative(divisor) &&
        exactQuotient(loop->extent, divisor)) {
      return atDepth(stmt, loop - nest.loops.begin(),
                     [&](const Stmt& inner) { return splitWithTail(inner, divisor).main; });
    }
  }
  return std::nullopt;
}

/// For an address that has no stride in some loops, as that of a clamped window.
Stmt moveDenseLoopInside(const Stmt& stmt, const Expr& address) {
  const std::vector<For> loops = Nest::of(stmt).loops;
  const auto dense = std::ranges::find_if(
      loops, [&](const For& loop) { return strideIn(address, loop.variable) == indexConstant(1); });
  return dense == loops.end() ? stmt : moveLoop(stmt, dense - loops.begin(), loops.size() - 1);
}

Stmt orderByStride(const Stmt& stmt, const Assumptions& assume) {
  const Nest nest = Nest::of(stmt);
  const std::vector<Access> accesses = accessesOf(nest.body);
  if (accesses.empty()) {
    return stmt;
  }
  const Expr address = accesses.front().address();
  std::vector<int64_t> strides;
  for (const For& loop : nest.loops) {
    const std::optional<Expr> stride = strideIn(address, loop.variable);
    if (!stride || !(*stride)->uniform) {
      return moveDenseLoopInside(stmt, address);
    }
    strides.push_back(std::abs(assume.estimate(*stride)));
  }
  std::vector<size_t> order(strides.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t depth) { return strides[depth]; });
  return reorder(stmt, order);
}

/// The indices that `body` needs as a whole: addresses, and those that become values.
Exprs indicesUsedBy(const Stmt& body) {
  Exprs indices;
  const auto collect = [&](const Exprs& candidates) {
    std::ranges::copy_if(candidates, std::back_inserter(indices),
                         [](const Expr& each) { return each.dtype() == DType::Index; });
  };
  forEachStmt(body, [&](const Stmt& stmt) { collect(expressionsOf(stmt)); });
  for (const Expr& node : allNodesOf(body)) {
    if (node.dtype() != DType::Index) {
      collect(node->operands);
    }
  }
  return indices;
}

bool canMerge(const For& outer, const For& inner) {
  return std::ranges::all_of(indicesUsedBy(inner.body), [&](const Expr& index) {
    const std::optional<Expr> innerStride = strideIn(index, inner.variable);
    return innerStride && strideIn(index, outer.variable) == *innerStride * inner.extent;
  });
}

Stmt mergeLoops(const Stmt& stmt) {
  if (stmt.as<For>() == nullptr) {
    return stmt;
  }
  const Stmt merged = atDepth(stmt, 1, mergeLoops);
  const For& outer = unboundLoop(merged);
  const auto* inner = outer.body.as<For>();
  return inner != nullptr && canMerge(outer, *inner) ? flatten(merged) : merged;
}

}  // namespace

Expr flattenLoad(const Expr& node) {
  if (node.op() != Op::Load || node->buffer.isFlat()) {
    return node;
  }
  const Expr address = linearIndex(node->loadIndices(), node->buffer.strides);
  return load(Buffer::flat(node->buffer.name, node.dtype()), {address}, node->loadPredicate(),
              node->early);
}

Stmts fuseAlike(const Stmts& nests) {
  Stmts result;
  for (const Stmt& nest : nests) {
    const Nest parts = Nest::of(nest);
    if (!result.empty() && isWorthFusing(Nest::of(result.back()), parts)) {
      try {
        const Stmt fused = fuse(result.back(), nest, parts.loops.size());
        result.back() = fused;
        continue;
      } catch (const IllegalTransform&) {  // NOLINT(bugprone-empty-catch)
        // With symbolic bounds, the analysis may not see that the two are apart.
      }
    }
    result.push_back(nest);
  }
  return result;
}

Stmt toUnorderedFlatNest(const Stmt& nest) {
  if (nest.as<For>() == nullptr) {
    return flattenBuffers(nest);
  }
  return atDepth(markUnordered(nest), 1, toUnorderedFlatNest);
}

Expr flattenLoads(const Expr& value) {
  return Rewriter(flattenLoad)(value);
}

Stmt flattenBuffers(const Stmt& stmt) {
  Rewriter flatten(flattenLoad);
  return rewriteStmts(rewriteExprs(stmt, flatten), [](const Stmt& inner) -> Stmt {
    if (inner.as<Store>() == nullptr) {
      return inner;
    }
    Store store = *inner.as<Store>();
    store.indices = {linearIndex(store.indices, store.buffer.strides)};
    store.buffer = Buffer::flat(store.buffer.name, store.buffer.dtype);
    return store;
  });
}

Stmt splitDividedLoops(const Stmt& nest) {
  Stmt result = nest;
  while (const std::optional<Stmt> split = splitOneDividedLoop(result)) {
    result = *split;
  }
  return result;
}

Stmt canonicalize(const Stmt& nest, const Assumptions& assume) {
  return mergeLoops(orderByStride(splitDividedLoops(nest), assume));
}

}  // namespace fusewire
