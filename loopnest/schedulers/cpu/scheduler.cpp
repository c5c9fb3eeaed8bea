#include "loopnest/schedulers/cpu/scheduler.h"

#include <fmt/format.h>

#include <algorithm>

#include "loopnest/analysis/nest.h"
#include "loopnest/schedulers/common/access_patterns.h"
#include "loopnest/schedulers/common/broadcast_hoisting.h"
#include "loopnest/schedulers/common/canonical_nest.h"
#include "loopnest/schedulers/cpu/threads.h"
#include "loopnest/schedulers/cpu/vectors.h"
#include "loopnest/transforms/flatten.h"
#include "loopnest/transforms/peel_borders.h"
#include "loopnest/transforms/reorder.h"
#include "loopnest/transforms/split.h"
#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

/// A small tile stays in the first-level cache. A large one reads longer runs, which matters more
/// once the points come from main memory.
constexpr int64_t kSmallTile = 64;
constexpr int64_t kLargeTile = 128;
constexpr int64_t kPointsForLargeTiles = 1 << 20;
/// Of a thread's stack, for each element of a large tile.
constexpr int kMaxLargeTileBytes = 8;

/// Fewer are not worth compiling three nests for.
constexpr int64_t kPointsWorthPeeling = 1 << 14;

/// `ceiling`, or less if `loop` is known to be shorter.
int64_t tileSide(const For& loop, int64_t ceiling) {
  return std::min(ceiling, loop.extent->bounds.max);
}

int64_t chunkOf(const VectorShape& shape) {
  return (kMinTaskElements * 4 / shape.step()) * shape.step();
}

class CpuScheduler {
 public:
  CpuScheduler(const Target& target, std::string scratchPrefix, const Assumptions& assume)
      : target_(target), scratchPrefix_(std::move(scratchPrefix)), assume_(&assume) {}

  /// `stmt` is an unordered, flat nest.
  Stmt schedule(const Stmt& stmt) {
    const Stmt canonical = canonicalize(stmt, *assume_);
    const Nest nest = Nest::of(canonical);
    if (nest.loops.empty()) {
      return canonical;
    }
    if (const std::optional<Broadcast> broadcast = findBroadcast(nest, *assume_)) {
      return hoist(canonical, *broadcast);
    }
    if (const std::optional<size_t> transposed = findTransposedLoop(nest, *assume_)) {
      return scheduleTiles(canonical, *transposed);
    }
    if (const std::optional<PeeledLoop> peeled = peelToTranspose(canonical)) {
      Block parts{{schedule(peeled->interior)}};
      for (const Stmt& border : {peeled->before, peeled->after}) {
        if (!border.empty()) {
          parts.statements.push_back(scheduleRows(canonicalize(border, *assume_)));
        }
      }
      return parts;
    }
    return scheduleRows(unrollInterleavedChannels(canonical));
  }

  const std::vector<Scratch>& scratch() const { return scratch_; }

 private:
  std::string freshName() { return fmt::format("{}{}_", scratchPrefix_, names_++); }

  /// For a nest that pads as it transposes: between the borders, tiles need not gather.
  std::optional<PeeledLoop> peelToTranspose(const Stmt& stmt) const {
    const Nest nest = Nest::of(stmt);
    if (assume_->estimate(iterationsOf(nest.loops)) < kPointsWorthPeeling ||
        !areUniform(nest.loops)) {
      return std::nullopt;
    }
    for (size_t depth = 0; depth + 1 < nest.loops.size(); ++depth) {
      std::optional<PeeledLoop> peeled = peelBorders(moveLoop(stmt, depth, 0), 1, *assume_);
      if (peeled && !peeled->interior.empty() &&
          findTransposedLoop(Nest::of(canonicalize(peeled->interior, *assume_)), *assume_)) {
        return peeled;
      }
    }
    return std::nullopt;
  }

  Stmt hoist(const Stmt& nest, const Broadcast& broadcast) {
    const Precomputed parts = precompute(nest, broadcast.values, broadcast.depths, freshName());
    scratch_.insert(scratch_.end(), parts.scratch.begin(), parts.scratch.end());
    const Stmt producer = schedule(parts.producer);
    const int64_t before = hoistedBytes_;
    for (const auto& [buffer, elements] : parts.scratch) {
      hoistedBytes_ += assume_->estimate(elements) * byteSize(buffer.dtype);
    }
    const Stmt consumer = schedule(parts.consumer);
    hoistedBytes_ = before;
    return Block{{producer, consumer}};
  }

  Stmt scheduleRows(Stmt stmt) const {
    const Nest nest = Nest::of(stmt);
    size_t rowDepth = nest.loops.size() - 1;
    VectorShape shape = chooseVectorShape(nest.body, {nest.loops.back().variable}, target_);
    const VectorShape acrossRows = chooseVectorShape(nest.body, variablesOf(nest.loops), target_);
    if (const std::optional<ShortLoops> shortLoops = findShortLoops(nest, acrossRows)) {
      rowDepth -= shortLoops->count;
      shape = shortLoops->shape;
      stmt = atDepth(stmt, rowDepth,
                     [&](const Stmt& row) { return flatten(row, shortLoops->count + 1); });
    }
    const Nest rows = Nest::of(stmt, rowDepth);
    const int64_t alignment = int64_t{shape.nativeLanes} * shape.copies;
    const std::optional<PeeledLoop> peeled = peelBorders(rows.body, alignment, *assume_);
    if (!peeled) {
      return scheduleWholeRows(rows, shape);
    }
    const Stmt before = scheduleBorder(peeled->before, shape);
    const Stmt after = scheduleBorder(peeled->after, shape);
    if (peeled->interior.empty()) {
      return shareOut(stmt, rowDepth, [&](const Stmt&) { return Block{{before, after}}; });
    }
    if (needsChunks(rows, shape)) {
      return Block{{scheduleWholeRows({rows.loops, peeled->interior}, shape),
                    Nest{rows.loops, Block{{before, after}}}.toStmt()}};
    }
    return shareOut(stmt, rowDepth, [&](const Stmt&) {
      return Block{{before, vectorizeLoop(peeled->interior, shape), after}};
    });
  }

  /// A few long rows are shared among threads in chunks.
  bool needsChunks(const Nest& rows, const VectorShape& shape) const {
    const Expr length = iterationsOf(Nest::of(rows.body).loops);
    return assume_->estimate(iterationsOf(rows.loops)) < kEnoughTasks &&
           (rows.loops.empty() ? length->bounds.max : assume_->estimate(length)) > chunkOf(shape);
  }

  /// The body of `rows` is one loop.
  Stmt scheduleWholeRows(Nest rows, const VectorShape& shape) const {
    size_t rowDepth = rows.loops.size();
    if (needsChunks(rows, shape)) {
      rows.body = splitClamped(rows.body, chunkOf(shape));
      ++rowDepth;
    }
    return shareOut(rows.toStmt(), rowDepth,
                    [&](const Stmt& row) { return vectorizeLoop(row, shape); });
  }

  /// Constant bounds settle the clamps lane by lane. With others, a vector has to gather.
  Stmt scheduleBorder(const Stmt& border, const VectorShape& shape) const {
    if (border.empty()) {
      return border;
    }
    const Expr& extent = unboundLoop(border).extent;
    const bool isScalar =
        extent.is(1) || (!extent.integer() && assume_->estimate(extent) < shape.nativeLanes);
    return isScalar ? border : vectorizeLoop(border, shape);
  }

  Stmt scheduleTiles(const Stmt& stmt, size_t transposedDepth) {
    const Nest nest = Nest::of(stmt);
    const bool isLarge = assume_->estimate(iterationsOf(nest.loops)) >= kPointsForLargeTiles &&
                         transposedBytes(nest, transposedDepth) <= kMaxLargeTileBytes;
    const int64_t side = isLarge ? kLargeTile : kSmallTile;
    const int64_t rows = tileSide(nest.loops[transposedDepth], side);
    const int64_t columns = tileSide(nest.loops.back(), side);
    return shareOut(tileTransposedLoop(stmt, transposedDepth, rows, columns), nest.loops.size(),
                    [&](const Stmt& one) { return scheduleOneTile(one); });
  }

  /// Transposes each such load into local memory, and then computes from there.
  Stmt scheduleOneTile(Stmt tile) {
    Block copies;
    std::vector<Scratch> local;
    for (const Expr& transposed : transposedLoads(Nest::of(tile), 0)) {
      Precomputed parts = precompute(tile, {transposed}, {0, 1}, freshName());
      if (strideIn(transposed.operand(0), Nest::of(tile).loops.front().variable) !=
          indexConstant(1)) {
        // Registers take only dense rows, so a first copy closes the gaps.
        const Stmt alongSource = moveLoop(parts.producer, 1, 0);
        const Expr value = Nest::of(alongSource).body.as<Store>()->value;
        const Precomputed dense = precompute(alongSource, {value}, {0, 1}, freshName());
        copies.statements.push_back(withRowsInVectors(dense.producer));
        local.push_back(dense.scratch.front());
        parts.producer = moveLoop(dense.consumer, 1, 0);
      }
      const int side =
          target_.vectorBytes / std::max(byteSize(transposed.dtype()), byteSize(DType::Float32));
      copies.statements.push_back(vectorizeTransposingCopy(parts.producer, side));
      local.push_back(parts.scratch.front());
      tile = parts.consumer;
    }
    return allocateLocally(local, Block{{copies, withRowsInVectors(tile)}});
  }

  Stmt withRowsInVectors(const Stmt& tile) const {
    const Nest nest = Nest::of(tile);
    const VectorShape shape = chooseVectorShape(nest.body, {nest.loops.back().variable}, target_);
    return atDepth(tile, 1, [&](const Stmt& row) { return vectorizeLoop(row, shape); });
  }

  /// Schedules what is inside the outermost `depth` loops, and shares those among threads.
  Stmt shareOut(const Stmt& stmt, size_t depth, const Transform& scheduleInside) const {
    const Nest nest = Nest::of(stmt);
    return shareAmongThreads(nest.loops, depth, scheduleInside(Nest::of(stmt, depth).body),
                             allExpressionsOf(nest.body), *assume_, hoistedBytes_);
  }

  Target target_;
  std::string scratchPrefix_;
  const Assumptions* assume_;
  std::vector<Scratch> scratch_;
  int64_t hoistedBytes_ = 0;  ///< Of the scratch that the nest in hand reads.
  int names_ = 0;
};

}  // namespace

ScheduledCluster scheduleForCpu(const Stmts& nests, const Target& target,
                                const std::string& scratchPrefix, const Assumptions& assume) {
  CpuScheduler scheduler(target, scratchPrefix, assume);
  Stmts scheduled;
  for (const Stmt& nest : fuseAlike(nests)) {
    scheduled.push_back(scheduler.schedule(toUnorderedFlatNest(nest)));
  }
  const Stmt body = Block{joinOuterLoops(scheduled)};
  return {.kernels = {{{.condition = boolConstant(true), .body = body}}},
          .scratch = scheduler.scratch()};
}

}  // namespace fusewire
