#include "loopnest/schedulers/gpu/scheduler.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "loopnest/analysis/cost.h"
#include "loopnest/analysis/nest.h"
#include "loopnest/schedulers/common/access_patterns.h"
#include "loopnest/schedulers/common/canonical_nest.h"
#include "loopnest/schedulers/gpu/windows.h"
#include "loopnest/transforms/bind.h"
#include "loopnest/transforms/flatten.h"
#include "loopnest/transforms/fuse.h"
#include "loopnest/transforms/reorder.h"
#include "loopnest/transforms/split.h"
#include "loopnest/transforms/unroll.h"
#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

constexpr int64_t kThreads = 256;
/// Without wide accesses, a thread takes this many points to keep as many bytes in flight.
constexpr int64_t kPointsPerThread = 4;
constexpr int64_t kMaxRepeatedCost = 400;

/// A thread takes several rows if each would else repeat this much work, and enough points remain
/// to fill a large GPU twice.
constexpr int64_t kMinRepeatedCost = 8;
constexpr int64_t kMaxRowsPerThread = 8;
constexpr int64_t kEnoughPoints = 1 << 21;

/// Keeps a kernel within the 4 KiB of parameters that every GPU takes.
constexpr size_t kMaxNestsPerKernel = 16;

/// Nests that share memory take turns. What so many blocks touch stays in the second-level cache.
constexpr int64_t kBlocksPerRound = 512;

constexpr int64_t kLargeTile = 64;
constexpr int64_t kSmallTile = 32;
/// Of shared memory for each element of a large tile. Six blocks then fit on a multiprocessor.
constexpr int kMaxLargeTileBytes = 8;

/// Spreads a loop of a constant multiple of `kThreads` iterations over the threads of a block.
/// Neighbouring threads take neighbouring iterations.
Stmt spreadOverThreads(const Stmt& loop) {
  const Stmt threadsOutside = moveLoop(splitWithTail(loop, indexConstant(kThreads)).main, 1, 0);
  return bindToGpuThreads(atDepth(threadsOutside, 1, [](const Stmt& turns) {
    // As lanes, a thread's turns issue all their loads before the first store.
    const For& perThread = unboundLoop(turns);
    const auto count = static_cast<int>(perThread.extent->value.bits);
    const bool canBeLanes = count > 1 && variablesBoundIn(perThread.body).empty();
    return canBeLanes ? vectorize(turns, count) : unroll(turns);
  }));
}

/// Algebra may not see that an extent such as `n - 64` is never negative. Division by one that it
/// does see is much cheaper.
Stmt flattenWithoutSigns(const Stmt& stmt, size_t depth) {
  Nest nest = Nest::of(stmt, depth);
  for (For& loop : nest.loops) {
    loop.extent = depth > 1 ? maxOf(loop.extent, 0) : loop.extent;
  }
  return flatten(nest.toStmt(), depth);
}

/// The outermost `depth` loops of `nest` as a loop over blocks, not yet bound.
Stmt spreadOverBlocks(const Stmt& nest, size_t depth, int64_t pointsPerThread) {
  const Expr once = loopVariable("once", indexConstant(1));
  const Stmt points =
      depth == 0 ? markUnordered(loopOver(once, nest)) : flattenWithoutSigns(nest, depth);
  return atDepth(splitWithMask(points, kThreads * pointsPerThread), 1, spreadOverThreads);
}

/// As lanes, such updates would keep neighbouring threads from neighbouring elements.
bool hasNarrowAtomics(const Stmt& vectorLoop) {
  return std::ranges::any_of(statementsOf(vectorLoop.as<For>()->body), [](const Stmt& stmt) {
    const auto* store = stmt.as<Store>();
    return store != nullptr && store->kind != StoreKind::Assign && !store->aligned;
  });
}

/// An innermost loop of 2 or 4, as an enlargement has, is a part of a vector along the next.
Stmt flattenShortLoop(const Stmt& stmt) {
  const std::vector<For> loops = Nest::of(stmt).loops;
  if (loops.size() < 2 || !(loops.back().extent.is(2) || loops.back().extent.is(4))) {
    return stmt;
  }
  const Stmt flat = atDepth(stmt, loops.size() - 2, [](const Stmt& two) { return flatten(two); });
  const Nest nest = Nest::of(flat);
  const auto isStrided = [&](const Access& access) {
    return access.isStore() &&
           strideIn(access.address(), nest.loops.back().variable) != indexConstant(1);
  };
  return std::ranges::any_of(accessesOf(nest.body), isStrided) ? stmt : flat;
}

/// Vectors cannot end with rows whose length is no multiple of `lanes`. If only broadcast operands
/// keep those rows apart, vectors run on from row to row, and each lane loads those for itself.
Stmt flattenRaggedRows(const Stmt& stmt, int lanes) {
  const Nest nest = Nest::of(stmt);
  if (nest.loops.size() < 2 || !ne(floorMod(nest.loops.back().extent, lanes), 0).is(1) ||
      !nest.loops.back().extent.integer()) {
    return stmt;
  }
  const auto countDense = [](const Nest& loops, bool ofStores) {
    return std::ranges::count_if(accessesOf(loops.body), [&](const Access& access) {
      return access.isStore() == ofStores &&
             strideIn(access.address(), loops.loops.back().variable) == indexConstant(1);
    });
  };
  const Stmt flat = flattenWithoutSigns(stmt, nest.loops.size());
  const int64_t denseLoads = countDense(Nest::of(flat), false);
  const int64_t denseStores = countDense(Nest::of(flat), true);
  const int64_t others = std::ssize(accessesOf(nest.body)) - denseLoads - denseStores;
  const bool staysDense = denseStores > 0 && denseStores == countDense(nest, true);
  return staysDense && denseLoads > 0 && others <= 2 * (denseLoads + denseStores) ? flat : stmt;
}

/// Schedules the nests of one variant of one kernel.
class GpuScheduler {
 public:
  GpuScheduler(const Target& target, const Misalignments& misalignments, const Assumptions& assume,
               bool usesVectors)
      : target_(target),
        misalignments_(&misalignments),
        assume_(&assume),
        usesVectors_(usesVectors) {}

  void add(const Stmt& canonical) {
    sharesMemory_ =
        sharesMemory_ || (!blockLoops_.empty() && shareBuffer(blockLoops_.back(), canonical));
    if (const std::optional<size_t> transposed =
            findTransposedLoop(Nest::of(canonical), *assume_)) {
      addTiles(canonical, *transposed);
    } else {
      const Stmt points = flattenShortLoop(unrollInterleavedChannels(canonical));
      addPoints(usesVectors_ ? flattenRaggedRows(points, lanesFor(Nest::of(points))) : points);
    }
  }

  ScheduledCluster::Variant result() const {
    return {.condition = condition_, .body = bindToGpuBlocks(grid())};
  }

 private:
  Stmt grid() const {
    if (sharesMemory_) {
      return flatten(interleave(blockLoops_, kBlocksPerRound));
    }
    return blockLoops_.size() == 1 ? blockLoops_.front() : concatenate(blockLoops_);
  }

  int lanesFor(const Nest& nest) const {
    const Exprs innermost = nest.loops.empty() ? Exprs() : Exprs{nest.loops.back().variable};
    return std::min(target_.vectorBytes / widestAccess(nest.body, innermost), kMaxLanes);
  }

  /// With the innermost loop in aligned vectors, if this variant has them. `length` is that loop's
  /// extent before any tiling. A lone loop's tail gets blocks of its own, and other nests may have
  /// none.
  std::optional<Stmt> withVectors(const Stmt& stmt, const Expr& length) {
    const Nest nest = Nest::of(stmt);
    const int lanes = lanesFor(nest);
    const size_t innermost = nest.loops.size() - 1;
    const UnclampedLoop unclamped = dropIdleClamps(nest.loops.back(), *assume_);
    const auto [vectors, tail] = splitWithTail(unclamped.loop, indexConstant(lanes));
    const Expr hasNoTail = innermost == 0 ? boolConstant(true) : eq(floorMod(length, lanes), 0);
    if (!usesVectors_ || vectors.empty() || hasNoTail.is(0)) {
      return std::nullopt;
    }
    For outer = unboundLoop(vectors);
    const AlignedLoop aligned =
        markAligned(vectorize(outer.body, lanes), *misalignments_, target_.addsVectorsAtomically);
    if (aligned.marked == 0 || hasNarrowAtomics(aligned.loop)) {
      return std::nullopt;
    }
    condition_ = condition_ & hasNoTail & aligned.condition & unclamped.condition;
    if (innermost == 0 && !tail.empty()) {
      blockLoops_.push_back(spreadOverBlocks(tail, 1, 1));
    }
    outer.body = aligned.loop;
    return atDepth(stmt, innermost, [&](const Stmt& /*replaced*/) { return outer; });
  }

  void addPoints(const Stmt& stmt) {
    const Nest nest = Nest::of(stmt);
    const size_t depth = nest.loops.size();
    if (depth == 0) {
      blockLoops_.push_back(spreadOverBlocks(stmt, 0, 1));
      return;
    }
    const std::optional<Stmt> vectors = withVectors(stmt, nest.loops.back().extent);
    Stmt points = vectors.value_or(stmt);
    const int64_t rows = rowsPerThread(nest);
    if (rows > 1) {
      points = atDepth(points, depth - 2, [&](const Stmt& plane) {
        return moveLoop(splitClamped(plane, rows), 1, 2);
      });
    }
    const bool takesTurns =
        !vectors && rows == 1 && costOf(allNodesOf(nest.body)) <= kMaxRepeatedCost;
    blockLoops_.push_back(spreadOverBlocks(points, depth, takesTurns ? kPointsPerThread : 1));
  }

  /// In a loop over rows, the GPU's compiler does what depends on the column alone just once.
  int64_t rowsPerThread(const Nest& nest) const {
    if (nest.loops.size() < 2 || costRepeatedInEachRow(nest) < kMinRepeatedCost) {
      return 1;
    }
    const int64_t rows = assume_->estimate(nest.loops.rbegin()[1].extent);
    const int64_t points = assume_->estimate(iterationsOf(nest.loops));
    return std::clamp<int64_t>(std::min(rows, points / kEnoughPoints), 1, kMaxRowsPerThread);
  }

  void addTiles(const Stmt& stmt, size_t transposedDepth) {
    const Nest nest = Nest::of(stmt);
    const Expr& rows = nest.loops[transposedDepth].extent;
    const Expr& columns = nest.loops.back().extent;
    const bool isLarge = transposedBytes(nest, transposedDepth) <= kMaxLargeTileBytes &&
                         assume_->estimate(minOf(rows, columns)) > kSmallTile &&
                         costOf(allNodesOf(nest.body)) * kPointsPerThread <= kMaxRepeatedCost;
    const int64_t side = isLarge ? kLargeTile : kSmallTile;
    const Stmt tiles =
        atDepth(tileTransposedLoop(stmt, transposedDepth, side, side), nest.loops.size(),
                [&](const Stmt& one) { return scheduleOneTile(one, rows, columns); });
    blockLoops_.push_back(flatten(tiles, nest.loops.size()));
  }

  /// The block copies each transposed load to shared memory, reading along the rows, and then
  /// computes along the columns. An element of padding spreads both over the banks.
  Stmt scheduleOneTile(Stmt tile, const Expr& rows, const Expr& columns) {
    Block steps;
    std::vector<Scratch> shared;
    for (const Expr& transposed : transposedLoads(Nest::of(tile), 0)) {
      const std::string name = fmt::format("s{}_", shared.size());
      const Precomputed parts = precompute(tile, {transposed}, {0, 1}, name, /*padding=*/1);
      steps.statements.push_back(spreadTile(moveLoop(parts.producer, 1, 0), rows));
      shared.push_back(parts.scratch.front());
      tile = parts.consumer;
    }
    steps.statements.emplace_back(Barrier{});
    steps.statements.push_back(spreadTile(tile, columns));
    return allocateLocally(shared, steps);
  }

  Stmt spreadTile(const Stmt& tile, const Expr& innerLength) {
    const Stmt points = flatten(maskToLimits(withVectors(tile, innerLength).value_or(tile), 2));
    const bool fillsBlock = ge(unboundLoop(points).extent, kThreads).is(1);
    return spreadOverThreads(fillsBlock ? points : unroll(splitWithMask(points, kThreads)));
  }

  Target target_;
  const Misalignments* misalignments_;
  const Assumptions* assume_;
  bool usesVectors_;
  Expr condition_ = boolConstant(true);
  Stmts blockLoops_;
  bool sharesMemory_ = false;
};

/// Shared memory is not reused from nest to nest, so a tiled nest has a kernel to itself.
std::vector<Stmts> divideAmongKernels(const Stmts& nests, const Assumptions& assume) {
  std::vector<Stmts> kernels;
  Stmts plain;
  for (const Stmt& nest : fuseAlike(nests)) {
    const Stmt canonical = canonicalize(toUnorderedFlatNest(nest), assume);
    if (findTransposedLoop(Nest::of(canonical), assume)) {
      kernels.push_back({canonical});
      continue;
    }
    plain.push_back(canonical);
    if (plain.size() == kMaxNestsPerKernel) {
      kernels.push_back(std::exchange(plain, {}));
    }
  }
  if (!plain.empty()) {
    kernels.push_back(plain);
  }
  return kernels;
}

}  // namespace

ScheduledCluster scheduleForGpu(const Stmts& nests, const Target& target,
                                const Misalignments& misalignments, const Assumptions& assume) {
  ScheduledCluster result;
  for (const Stmts& kernelNests : divideAmongKernels(nests, assume)) {
    const auto schedule = [&](bool usesVectors) {
      GpuScheduler scheduler(target, misalignments, assume, usesVectors);
      for (const Stmt& nest : kernelNests) {
        scheduler.add(nest);
      }
      return scheduler.result();
    };
    ScheduledCluster::Variants& variants = result.kernels.emplace_back();
    variants.push_back(readThroughWindows(schedule(true), misalignments, assume));
    if (!variants.front().condition.is(1)) {
      variants.push_back(schedule(false));
    }
  }
  return result;
}

Stmt bindOneThreadPerPoint(const Stmt& nest) {
  return bindToGpuBlocks(spreadOverBlocks(nest, Nest::of(nest).loops.size(), 1));
}

}  // namespace fusewire
