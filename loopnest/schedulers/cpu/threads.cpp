#include "loopnest/schedulers/cpu/threads.h"

#include <algorithm>

#include "loopnest/analysis/cost.h"
#include "loopnest/schedulers/common/access_patterns.h"
#include "loopnest/transforms/bind.h"
#include "loopnest/transforms/flatten.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"
#include "tensorexpr/ir/traversal.h"

namespace fusewire {
namespace {

constexpr int64_t kAccessCost = 4;
/// Of moving a byte from one core's cache to another's. The limit keeps large loops parallel.
constexpr int64_t kFreshByteWork = 96;
constexpr int64_t kMaxFreshBytes = 32 << 10;
/// More streams than this outrun a core's prefetchers.
constexpr size_t kMaxJoinedLoops = 4;

std::optional<Stmt> joined(const Stmt& first, const Stmt& second) {
  const auto* a = first.as<For>();
  const auto* b = second.as<For>();
  if (a == nullptr || b == nullptr || a->kind != LoopKind::Parallel || b->kind != a->kind ||
      a->extent != b->extent || !shareBuffer(first, second) ||
      std::ranges::count(variablesBoundIn(b->body), a->variable) > 0) {
    return std::nullopt;
  }
  For both = *a;
  both.body = Block{{a->body, substitute(b->body, {{b->variable, a->variable}})}};
  both.grain = minOf(a->grain, b->grain);
  return both;
}

}  // namespace

int64_t workOf(const Exprs& values) {
  const Exprs nodes = postOrder(values);
  const int64_t accesses = 1 + std::ranges::count(nodes, Op::Load, &Expr::op);
  return 1 + costOf(nodes) + kAccessCost * accesses;
}

Stmt shareAmongThreads(std::span<const For> loops, size_t depth, const Stmt& body,
                       const Exprs& elementWork, const Assumptions& assume, int64_t freshBytes) {
  size_t shared = std::min<size_t>(depth, 1);
  while (shared < depth && assume.estimate(iterationsOf(loops.first(shared))) < kEnoughTasks &&
         assume.estimate(iterationsOf(loops.subspan(shared + 1))) >= kMinTaskElements) {
    ++shared;
  }
  const Expr taskWork = iterationsOf(loops.subspan(shared)) * workOf(elementWork);
  const int64_t startWork = kGrainWork + kFreshByteWork * std::min(freshBytes, kMaxFreshBytes);
  const Expr grain = maxOf(floorDiv(startWork, taskWork), 1);

  Stmt nest = Nest{{loops.begin(), loops.begin() + static_cast<ptrdiff_t>(depth)}, body}.toStmt();
  if (shared == 0 || lt(iterationsOf(loops.first(shared)), grain * 2).is(1)) {
    return nest;
  }
  return parallelize(flatten(nest, shared), grain);
}

Stmts joinOuterLoops(const Stmts& scheduled) {
  Stmts result;
  size_t inLast = 0;
  for (const Stmt& next : scheduled) {
    const bool hasRoom = !result.empty() && inLast < kMaxJoinedLoops;
    if (const std::optional<Stmt> both = hasRoom ? joined(result.back(), next) : std::nullopt) {
      result.back() = *both;
      ++inLast;
    } else {
      result.push_back(next);
      inLast = 1;
    }
  }
  return result;
}

}  // namespace fusewire
