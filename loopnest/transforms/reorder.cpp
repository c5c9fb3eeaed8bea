#include "loopnest/transforms/reorder.h"

#include <algorithm>
#include <numeric>

#include "loopnest/analysis/nest.h"
#include "loopnest/transforms/bind.h"
#include "loopnest/transforms/split.h"
#include "tensorexpr/ir/traversal.h"

namespace fusewire {
namespace {

std::vector<size_t> unchangedOrder(size_t depth) {
  std::vector<size_t> order(depth);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace

Stmt reorder(const Stmt& stmt, const std::vector<size_t>& order) {
  const std::vector<size_t> unchanged = unchangedOrder(order.size());
  requireLegal(std::ranges::is_permutation(order, unchanged), "the order is not a permutation");
  const Nest before = Nest::of(stmt, order.size());
  requireLegal(before.loops.size() == order.size(), "the loops are not perfectly nested");

  Nest after = before;
  const size_t firstMoved = std::ranges::mismatch(order, unchanged).in1 - order.begin();
  size_t movedEnd = order.size();
  while (movedEnd > firstMoved && order[movedEnd - 1] == movedEnd - 1) {
    --movedEnd;
  }
  for (size_t depth = firstMoved; depth < movedEnd; ++depth) {
    after.loops[depth] = unboundLoop(markUnordered(before.loops[order[depth]]));
    for (size_t outer = firstMoved; outer < depth; ++outer) {
      requireLegal(!contains(after.loops[outer].extent, after.loops[depth].variable),
                   "a loop would leave one that its extent depends on");
    }
  }
  return after.toStmt();
}

Stmt moveLoop(const Stmt& nest, size_t from, size_t to) {
  std::vector<size_t> order = unchangedOrder(std::max(from, to) + 1);
  order.erase(order.begin() + static_cast<ptrdiff_t>(from));
  order.insert(order.begin() + static_cast<ptrdiff_t>(to), from);
  return reorder(nest, order);
}

Stmt tile(const Stmt& nest, int64_t rows, int64_t columns) {
  requireLegal(Nest::of(nest).loops.size() >= 2, "the loops are not perfectly nested");
  const Stmt columnsSplit = atDepth(markUnordered(nest), 1, [&](const Stmt& inner) {
    return splitClamped(markUnordered(inner), columns);
  });
  return moveLoop(splitClamped(columnsSplit, rows), 2, 1);
}

}  // namespace fusewire
