#include "loopnest/schedulers/cpu_threads.h"

#include <algorithm>

#include "loopnest/cost.h"
#include "loopnest/transforms/bind.h"
#include "loopnest/transforms/flatten.h"
#include "tensorexpr/builders.h"
#include "tensorexpr/traversal.h"

namespace fusewire {
namespace {

/// The least work for a thread, as cost times elements: about 3 microseconds, which is what it
/// takes to start and join one.
constexpr int64_t kGrainWork = 1 << 18;
constexpr int64_t kAccessCost = 4;

}  // namespace

Stmt shareAmongThreads(std::span<const For> loops, size_t depth, const Stmt& body,
                       const Exprs& elementWork, const Assumptions& assume) {
  size_t shared = std::min<size_t>(depth, 1);
  while (shared < depth && assume.estimate(iterationsOf(loops.first(shared))) < kEnoughTasks &&
         assume.estimate(iterationsOf(loops.subspan(shared + 1))) >= kMinTaskElements) {
    ++shared;
  }
  const Exprs nodes = postOrder(elementWork);
  const int64_t accesses = 1 + std::ranges::count(nodes, Op::Load, &Expr::op);
  const int64_t elementCost = 1 + costOf(nodes) + kAccessCost * accesses;
  const Expr taskWork = iterationsOf(loops.subspan(shared)) * elementCost;
  const Expr grain = maxOf(floorDiv(kGrainWork, taskWork), 1);

  Stmt nest = Nest{{loops.begin(), loops.begin() + static_cast<ptrdiff_t>(depth)}, body}.toStmt();
  if (shared == 0 || lt(iterationsOf(loops.first(shared)), grain * 2).is(1)) {
    return nest;
  }
  return parallelize(flatten(nest, shared), grain);
}

}  // namespace fusewire
