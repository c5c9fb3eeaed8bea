#include "loopnest/schedulers/cpu_threads.h"

#include <algorithm>

#include "loopnest/cost.h"
#include "loopnest/transforms/bind.h"
#include "loopnest/transforms/flatten.h"
#include "tensorexpr/builders.h"
#include "tensorexpr/traversal.h"

namespace fusewire {
namespace {

constexpr int64_t kAccessCost = 4;

}  // namespace

int64_t workOf(const Exprs& values) {
  const Exprs nodes = postOrder(values);
  const int64_t accesses = 1 + std::ranges::count(nodes, Op::Load, &Expr::op);
  return 1 + costOf(nodes) + kAccessCost * accesses;
}

Stmt shareAmongThreads(std::span<const For> loops, size_t depth, const Stmt& body,
                       const Exprs& elementWork, const Assumptions& assume) {
  size_t shared = std::min<size_t>(depth, 1);
  while (shared < depth && assume.estimate(iterationsOf(loops.first(shared))) < kEnoughTasks &&
         assume.estimate(iterationsOf(loops.subspan(shared + 1))) >= kMinTaskElements) {
    ++shared;
  }
  const Expr taskWork = iterationsOf(loops.subspan(shared)) * workOf(elementWork);
  const Expr grain = maxOf(floorDiv(kGrainWork, taskWork), 1);

  Stmt nest = Nest{{loops.begin(), loops.begin() + static_cast<ptrdiff_t>(depth)}, body}.toStmt();
  if (shared == 0 || lt(iterationsOf(loops.first(shared)), grain * 2).is(1)) {
    return nest;
  }
  return parallelize(flatten(nest, shared), grain);
}

}  // namespace fusewire
