#include "loopnest/schedulers/cpu_scheduler.h"

#include <algorithm>

#include "loopnest/nest.h"
#include "loopnest/schedulers/access_patterns.h"
#include "loopnest/schedulers/broadcast_hoisting.h"
#include "loopnest/schedulers/canonical_nest.h"
#include "loopnest/schedulers/cpu_threads.h"
#include "loopnest/schedulers/cpu_vectors.h"
#include "loopnest/transforms/flatten.h"
#include "loopnest/transforms/split.h"
#include "tensorexpr/builders.h"
#include "tensorexpr/stmt_traversal.h"

namespace fusewire {
namespace {

/// Of a tile: rows are dense in the transposed loads, and columns in everything else.
constexpr int64_t kTileRows = 64;
constexpr int64_t kTileColumns = 64;

/// `ceiling`, or less if `loop` is known to be shorter.
int64_t tileSide(const For& loop, int64_t ceiling) {
  return std::min(ceiling, loop.extent->bounds.max);
}

class CpuScheduler {
 public:
  CpuScheduler(const Target& target, std::string scratchPrefix, const Assumptions& assume)
      : target_(target), scratchPrefix_(std::move(scratchPrefix)), assume_(&assume) {}

  /// `stmt` is an unordered, flat nest.
  void add(const Stmt& stmt) {
    const Stmt canonical = canonicalize(stmt, *assume_);
    const Nest nest = Nest::of(canonical);
    if (nest.loops.empty()) {
      body_.statements.push_back(canonical);
    } else if (const std::optional<Broadcast> broadcast = findBroadcast(nest, *assume_)) {
      hoist(canonical, *broadcast);
    } else if (const std::optional<size_t> transposed = findTransposedLoop(nest, *assume_)) {
      body_.statements.push_back(scheduleTiles(canonical, *transposed));
    } else {
      body_.statements.push_back(scheduleRows(unrollInterleavedChannels(canonical)));
    }
  }

  ScheduledGroup result() const {
    return {.kernels = {{{.condition = boolConstant(true), .body = body_}}}, .scratch = scratch_};
  }

 private:
  std::string freshName() { return scratchPrefix_ + std::to_string(names_++) + "_"; }

  void hoist(const Stmt& nest, const Broadcast& broadcast) {
    const Precomputed parts = precompute(nest, broadcast.values, broadcast.depths, freshName());
    scratch_.insert(scratch_.end(), parts.scratch.begin(), parts.scratch.end());
    add(parts.producer);
    add(parts.consumer);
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
    // A few long rows are shared among threads in chunks.
    const std::span<const For> loops = nest.loops;
    const int64_t chunk = (kMinTaskElements * 4 / shape.step()) * shape.step();
    const bool hasFewRows = assume_->estimate(iterationsOf(loops.first(rowDepth))) < kEnoughTasks;
    const Expr rowLength = iterationsOf(loops.subspan(rowDepth));
    if (hasFewRows &&
        (rowDepth == 0 ? rowLength->bounds.max : assume_->estimate(rowLength)) > chunk) {
      stmt = atDepth(stmt, rowDepth++, [&](const Stmt& row) { return splitClamped(row, chunk); });
    }
    return shareOut(stmt, rowDepth, [&](const Stmt& row) { return vectorizeLoop(row, shape); });
  }

  Stmt scheduleTiles(const Stmt& stmt, size_t transposedDepth) {
    const Nest nest = Nest::of(stmt);
    const int64_t rows = tileSide(nest.loops[transposedDepth], kTileRows);
    const int64_t columns = tileSide(nest.loops.back(), kTileColumns);
    return shareOut(tileTransposedLoop(stmt, transposedDepth, rows, columns), nest.loops.size(),
                    [&](const Stmt& one) { return scheduleOneTile(one); });
  }

  /// Transposes each such load into local memory, and then computes from there.
  Stmt scheduleOneTile(Stmt tile) {
    Block copies;
    std::vector<Scratch> local;
    for (const Expr& transposed : transposedLoads(Nest::of(tile), 0)) {
      const Precomputed parts = precompute(tile, {transposed}, {0, 1}, freshName());
      const int side =
          target_.vectorBytes / std::max(byteSize(transposed.dtype()), byteSize(DType::Float32));
      copies.statements.push_back(vectorizeTransposingCopy(parts.producer, side));
      local.push_back(parts.scratch.front());
      tile = parts.consumer;
    }
    const Nest nest = Nest::of(tile);
    const VectorShape shape = chooseVectorShape(nest.body, {nest.loops.back().variable}, target_);
    tile = atDepth(tile, 1, [&](const Stmt& row) { return vectorizeLoop(row, shape); });
    return allocateLocally(local, Block{{copies, tile}});
  }

  /// Schedules what is inside the outermost `depth` loops, and shares those among threads.
  Stmt shareOut(const Stmt& stmt, size_t depth, const Transform& scheduleInside) const {
    const Nest nest = Nest::of(stmt);
    return shareAmongThreads(nest.loops, depth, scheduleInside(Nest::of(stmt, depth).body),
                             allExpressionsOf(nest.body), *assume_);
  }

  Target target_;
  std::string scratchPrefix_;
  const Assumptions* assume_;
  Block body_;
  std::vector<Scratch> scratch_;
  int names_ = 0;
};

}  // namespace

ScheduledGroup scheduleForCpu(const Stmts& nests, const Target& target,
                              const std::string& scratchPrefix, const Assumptions& assume) {
  CpuScheduler scheduler(target, scratchPrefix, assume);
  for (const Stmt& nest : fuseAlike(nests)) {
    scheduler.add(toUnorderedFlatNest(nest));
  }
  return scheduler.result();
}

}  // namespace fusewire
