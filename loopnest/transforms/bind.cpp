#include "loopnest/transforms/bind.h"

#include <algorithm>
#include <bit>

#include "loopnest/analysis/nest.h"
#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"
#include "tensorexpr/ir/verifier.h"

namespace fusewire {
namespace {

For rebound(const Stmt& stmt, LoopKind kind) {
  For loop = unboundLoop(stmt);
  requireIndependent(loop);
  loop.kind = kind;
  return loop;
}

bool isLoop(const Stmt& stmt, LoopKind kind) {
  const auto* loop = stmt.as<For>();
  return loop != nullptr && loop->kind == kind;
}

bool holdsLoop(const Stmt& stmt, LoopKind kind) {
  bool found = false;
  forEachStmt(stmt, [&](const Stmt& inner) { found = found || isLoop(inner, kind); });
  return found;
}

bool holdsGpuLoop(const Stmt& stmt) {
  return holdsLoop(stmt, LoopKind::GpuThread) || holdsLoop(stmt, LoopKind::GpuBlock);
}

void requireNoCpuLoops(const Stmt& body) {
  forEachStmt(body, [](const Stmt& stmt) {
    const bool transposes =
        isLoop(stmt, LoopKind::Vector) && isLoop(stmt.as<For>()->body, LoopKind::Vector);
    requireLegal(!transposes && !isLoop(stmt, LoopKind::Parallel),
                 "a loop that is bound for the CPU would be on the GPU");
  });
}

void requireOneThreadCount(const Stmt& body) {
  ExprSet counts;
  forEachStmt(body, [&](const Stmt& stmt) {
    if (isLoop(stmt, LoopKind::GpuThread)) {
      counts.insert(stmt.as<For>()->extent);
    }
  });
  requireLegal(counts.size() <= 1, "the loops over threads differ in extent");
}

bool isStraightLine(const Stmt& stmt) {
  if (stmt.as<Block>() != nullptr || stmt.as<If>() != nullptr) {
    return std::ranges::all_of(childrenOf(stmt), isStraightLine);
  }
  return stmt.as<Store>() != nullptr || stmt.as<Check>() != nullptr;
}

bool worksOnlyInThreads(const Stmt& stmt) {
  if (isLoop(stmt, LoopKind::GpuThread)) {
    return true;
  }
  return stmt.as<Store>() == nullptr && !isLoop(stmt, LoopKind::Vector) &&
         std::ranges::all_of(childrenOf(stmt), worksOnlyInThreads);
}

bool isDenseIn(const Access& access, const For& loop) {
  return strideIn(access.address(), loop.variable) == indexConstant(1);
}

}  // namespace

Stmt markUnordered(const Stmt& loop) {
  return rebound(loop, LoopKind::Unordered);
}

Stmt vectorize(const Stmt& stmt, int lanes) {
  For loop = rebound(stmt, LoopKind::Vector);
  requireLegal(lanes > 0 && std::has_single_bit(static_cast<unsigned>(lanes)),
               "the number of lanes is not a power of two");
  requireLegal(le(loop.variable->limit, lanes).is(1), "the loop may be longer than a vector");
  requireLegal(isStraightLine(loop.body), "the body holds more than stores, checks and branches");
  loop.lanes = lanes;
  return loop;
}

Stmt vectorizeTranspose(const Stmt& nest) {
  For outer = rebound(nest, LoopKind::Vector);
  const For inner = unboundLoop(outer.body);
  const std::optional<int64_t> side = outer.extent.integer();
  requireLegal(side && inner.extent == outer.extent, "the loops are not a square of constant size");

  const auto* store = inner.body.as<Store>();
  const std::vector<Access> accesses = accessesOf(inner.body);
  requireLegal(store != nullptr && store->kind == StoreKind::Assign &&
                   store->value.op() == Op::Load && store->value->loadPredicate().is(1) &&
                   accesses.size() == 2,
               "the body is not a plain copy");
  requireLegal(isDenseIn(accesses.front(), inner) && isDenseIn(accesses.back(), outer),
               "the copy does not transpose");

  outer.lanes = static_cast<int>(side.value_or(0));
  outer.body = vectorize(outer.body, outer.lanes);
  return outer;
}

Stmt parallelize(const Stmt& stmt, const Expr& grain) {
  For loop = rebound(stmt, LoopKind::Parallel);
  requireLegal(!holdsLoop(loop.body, LoopKind::Parallel), "parallel loops would nest");
  requireLegal(!holdsGpuLoop(loop.body), "a GPU loop would be inside a parallel one");
  requireLegal(grain->uniform && grain->bounds.min >= 1, "the grain may not be positive");
  loop.grain = grain;
  return loop;
}

Stmt bindToGpuThreads(const Stmt& stmt) {
  const For loop = rebound(stmt, LoopKind::GpuThread);
  const int64_t threads = loop.extent.integer().value_or(0);
  requireLegal(threads >= 1 && threads <= kMaxThreadsPerBlock,
               "the extent is not a possible number of threads");
  requireLegal(!holdsGpuLoop(loop.body), "a GPU loop would be inside a thread");
  requireNoCpuLoops(loop.body);
  forEachStmt(loop.body, [](const Stmt& inner) {
    requireLegal(inner.as<Allocate>() == nullptr && inner.as<Barrier>() == nullptr,
                 "an allocation or a barrier would be inside a thread");
  });
  return loop;
}

Stmt bindToGpuBlocks(const Stmt& stmt) {
  const For loop = rebound(stmt, LoopKind::GpuBlock);
  requireLegal(loop.extent->uniform, "the number of blocks depends on a loop");
  requireLegal(!holdsLoop(loop.body, LoopKind::GpuBlock), "loops over blocks would nest");
  requireLegal(worksOnlyInThreads(loop.body),
               "a store or a vector loop is outside the loops over threads");
  requireNoCpuLoops(loop.body);
  requireOneThreadCount(loop.body);
  return loop;
}

}  // namespace fusewire
