#include "loopnest/transforms/bind.h"

#include <algorithm>
#include <bit>

#include "loopnest/nest.h"
#include "tensorexpr/builders.h"
#include "tensorexpr/index_analysis.h"
#include "tensorexpr/stmt_traversal.h"

namespace fusewire {
namespace {

constexpr int64_t kMaxThreadsPerBlock = 1024;

For rebound(const Stmt& stmt, LoopKind kind) {
  For loop = unboundLoop(stmt);
  requireIndependent(loop);
  loop.kind = kind;
  return loop;
}

bool holdsLoop(const Stmt& stmt, LoopKind kind) {
  bool found = false;
  forEachStmt(stmt, [&](const Stmt& inner) {
    const auto* loop = inner.as<For>();
    found = found || (loop != nullptr && loop->kind == kind);
  });
  return found;
}

bool isStraightLine(const Stmt& stmt) {
  if (stmt.as<Block>() != nullptr || stmt.as<If>() != nullptr) {
    return std::ranges::all_of(childrenOf(stmt), isStraightLine);
  }
  return stmt.as<Store>() != nullptr || stmt.as<Check>() != nullptr;
}

bool storesOnlyInThreads(const Stmt& stmt) {
  if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->kind == LoopKind::GpuThread) {
    return true;
  }
  return stmt.as<Store>() == nullptr && std::ranges::all_of(childrenOf(stmt), storesOnlyInThreads);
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
  requireLegal(store != nullptr && store->value.op() == Op::Load && accesses.size() == 2,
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
  requireLegal(grain->uniform && grain->bounds.min >= 1, "the grain may not be positive");
  loop.grain = grain;
  return loop;
}

Stmt bindToGpuThreads(const Stmt& stmt) {
  const For loop = rebound(stmt, LoopKind::GpuThread);
  requireLegal(loop.extent.op() == Op::Constant && le(loop.extent, kMaxThreadsPerBlock).is(1),
               "the extent is not a possible number of threads");
  requireLegal(
      !holdsLoop(loop.body, LoopKind::GpuThread) && !holdsLoop(loop.body, LoopKind::GpuBlock),
      "a GPU loop would be inside a thread");
  return loop;
}

Stmt bindToGpuBlocks(const Stmt& stmt) {
  const For loop = rebound(stmt, LoopKind::GpuBlock);
  requireLegal(loop.extent->uniform, "the number of blocks depends on a loop");
  requireLegal(!holdsLoop(loop.body, LoopKind::GpuBlock), "loops over blocks would nest");
  requireLegal(storesOnlyInThreads(loop.body), "a store is outside the loops over threads");
  return loop;
}

}  // namespace fusewire
