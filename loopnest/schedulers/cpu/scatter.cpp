#include "loopnest/schedulers/cpu/scatter.h"

#include <algorithm>
#include <ranges>

#include "loopnest/analysis/cost.h"
#include "loopnest/fusion/stage_points.h"
#include "loopnest/schedulers/common/canonical_nest.h"
#include "loopnest/schedulers/common/loops.h"
#include "loopnest/schedulers/cpu/scheduler.h"
#include "loopnest/schedulers/cpu/threads.h"
#include "loopnest/schedulers/cpu/updates.h"
#include "loopnest/transforms/bind.h"
#include "loopnest/transforms/split.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

constexpr int64_t kEnoughBatches = 8;
/// An update that costs less is hardly dearer than finding its owner, so two threads gain nothing.
constexpr int64_t kCheapUpdate = 128;
constexpr int64_t kThreadsForCheapUpdates = 4;
/// Narrower slices of the destination would share cache lines.
constexpr int64_t kMinSlice = 16;

constexpr int64_t kMaxShortBatch = 12;
constexpr int64_t kShortBatchesPerTask = 64;
/// A cheaper update would spend longer on dividing the joined loop's index than vectors save.
constexpr int64_t kMinCostToJoinBatches = 12;

bool isUpdate(const Stmt& stmt) {
  return stmt.as<Store>() != nullptr;
}

Store updateIn(const ReductionNest& nest) {
  const auto inColumns = std::ranges::find_if(nest.perElement, isUpdate);
  return *(inColumns != nest.perElement.end() ? *inColumns
                                              : *std::ranges::find_if(nest.perRow, isUpdate))
              .as<Store>();
}

/// For a nest of rows alone: makes columns of the innermost ones, as far as they can be.
ReductionNest withColumns(ReductionNest nest) {
  const Store update = updateIn(nest);
  const auto canBeColumn = [&](const For& loop) {
    const auto dependsOnIt = [&](const Expr& index) { return contains(index, loop.variable); };
    return separates(loop.variable, update) &&
           std::ranges::count_if(update.indices, dependsOnIt) == 1;
  };
  while (!nest.rows.empty() && canBeColumn(nest.rows.back())) {
    nest.columns.insert(nest.columns.begin(), nest.rows.back());
    nest.rows.pop_back();
  }
  for (const Stmt& statement : std::exchange(nest.perRow, {})) {
    const auto mentions = [&](const For& loop) {
      return std::ranges::count(allNodesOf(statement), loop.variable) > 0;
    };
    (std::ranges::any_of(nest.columns, mentions) ? nest.perElement : nest.perRow)
        .push_back(statement);
  }
  return nest;
}

class ScatterScheduler {
 public:
  ScatterScheduler(ReductionNest nest, const Exprs& sizes, const Target& target, Expr threads,
                   const Assumptions& assume)
      : nest_(std::move(nest)),
        update_(updateIn(nest_)),
        sizes_(&sizes),
        target_(target),
        threads_(std::move(threads)),
        assume_(&assume),
        updateWork_(iterationsOf(nest_.columns) * workOf(nest_.expressions())),
        mostParts_(floorDiv(iterationsOf(nest_.rows) * updateWork_, kGrainWork)) {}

  ScheduledCluster::Variants schedule() const {
    const auto separatesUpdates = [&](const For& loop) {
      return separates(loop.variable, update_);
    };
    const auto firstUpdate = std::ranges::find_if_not(nest_.rows, separatesUpdates);
    const std::span<const For> batches(nest_.rows.begin(), firstUpdate);
    if (assume_->estimate(iterationsOf(batches)) >= kEnoughBatches ||
        firstUpdate == nest_.rows.end()) {
      const size_t count = batches.size();
      return {{boolConstant(true),
               hasShortBatches(count) ? shareShortBatches(count) : shareBatches(count)}};
    }

    ScheduledCluster::Variants variants;
    const bool isCheap = assume_->estimate(updateWork_) < kCheapUpdate;
    if (const Expr isLarge = ge(mostParts_, 2); !isLarge.is(0)) {
      const auto slice = std::find_if(firstUpdate, nest_.rows.end(), separatesUpdates);
      if (slice != nest_.rows.end() && assume_->estimate(slice->extent) >= 2 * kMinSlice) {
        variants.push_back({isLarge & ge(threads_, 2), shareSlices(slice - nest_.rows.begin())});
      } else if (const std::optional<size_t> dim = widestIndexedDimension()) {
        variants.push_back(
            {isLarge & ge(threads_, isCheap ? kThreadsForCheapUpdates : 2), shareRanges(*dim)});
      }
    }
    variants.push_back({boolConstant(true), scheduleUpdates(nest_, {}, target_, *assume_)});
    return variants;
  }

 private:
  Stmt shareBatches(size_t count) const {
    std::vector<For> loops = nest_.rows;
    loops.insert(loops.end(), nest_.columns.begin(), nest_.columns.end());
    for (For& loop : std::span(loops).first(count)) {
      loop.kind = LoopKind::Unordered;
    }
    ReductionNest oneBatch = nest_;
    oneBatch.rows.erase(oneBatch.rows.begin(),
                        oneBatch.rows.begin() + static_cast<ptrdiff_t>(count));
    return shareAmongThreads(loops, count, scheduleUpdates(oneBatch, {}, target_, *assume_),
                             nest_.expressions(), *assume_);
  }

  /// Whether a batch alone would leave most lanes idle, on work that is worth staging.
  bool hasShortBatches(size_t count) const {
    const Expr updates = iterationsOf(std::span(nest_.rows).subspan(count));
    return count > 0 && nest_.columns.empty() && le(updates, kMaxShortBatch).is(1) &&
           areUniform(nest_.rows) && costOf(postOrder(update_.value)) >= kMinCostToJoinBatches;
  }

  /// A task takes the updates of many batches as one loop.
  Stmt shareShortBatches(size_t count) const {
    const Expr width = iterationsOf(std::span(nest_.rows).subspan(count)) * kShortBatchesPerTask;
    ReductionNest task = nest_;
    Rewriter toJoined(joinLoops(task.rows, 0));
    task.rewrite(toJoined);
    For whole = task.rows.front();
    whole.kind = LoopKind::Unordered;
    const auto [tasks, inTask] = splitHeader(whole, width);
    task.rows = {inTask};
    Rewriter toTask(ExprMap{{whole.variable, tasks.variable * width + inTask.variable}});
    task.rewrite(toTask);
    return shareAmongThreads(std::vector{tasks, inTask}, 1,
                             scheduleUpdates(task, {}, target_, *assume_), nest_.expressions(),
                             *assume_);
  }

  /// Each thread takes a slice of the loop at `depth`, along which no two iterations meet.
  Stmt shareSlices(size_t depth) const {
    const For& whole = nest_.rows[depth];
    const Expr slices = maxOf(minOf(threads_, mostParts_), 1);
    const Expr width = maxOf(ceilDiv(whole.extent, slices * kMinSlice), 1) * kMinSlice;
    const auto [parts, inPart] = splitHeader(whole, width);
    ReductionNest slice = nest_;
    slice.rows[depth] = inPart;
    Rewriter toSlice(ExprMap{{whole.variable, parts.variable * width + inPart.variable}});
    slice.rewrite(toSlice);
    return inParallel(parts, scheduleUpdates(slice, {}, target_, *assume_));
  }

  /// Each thread owns a range of the destination's dimension `dim`.
  Stmt shareRanges(size_t dim) const {
    const Expr& size = (*sizes_)[dim];
    const Expr part = loopVariable("part", maxOf(minOf(minOf(threads_, mostParts_), size), 1));
    const Expr width = ceilDiv(size, part->limit);
    const Expr offset = update_.indices[dim] - part * width;
    const Expr isOwn = ge(offset, 0) & lt(offset, width);
    return inParallel(loopOver(part, {}), scheduleUpdates(nest_, isOwn, target_, *assume_));
  }

  /// Among those whose index is known before any reduction, and does not vary along a row.
  std::optional<size_t> widestIndexedDimension() const {
    Exprs later = nest_.results();
    std::ranges::copy(variablesOf(nest_.columns), std::back_inserter(later));
    const ExprSet knownLater = dependentsOf(later, update_.indices);
    std::optional<size_t> widest;
    for (size_t dim = 0; dim < sizes_->size(); ++dim) {
      const Expr& index = update_.indices[dim];
      if (!index->uniform && !knownLater.contains(index) &&
          (!widest || assume_->estimate((*sizes_)[dim] - (*sizes_)[*widest]) > 0)) {
        widest = dim;
      }
    }
    return widest;
  }

  static Stmt inParallel(const For& parts, const Stmt& body) {
    return parallelize(loopLike(parts, LoopKind::Unordered, body), indexConstant(1));
  }

  ReductionNest nest_;
  Store update_;
  const Exprs* sizes_;
  Target target_;
  Expr threads_;
  const Assumptions* assume_;
  Expr updateWork_;
  Expr mostParts_;
};

}  // namespace

ScheduledCluster scheduleCpuScatter(const ReductionNest& nest, const Exprs& sizes,
                                    const Target& target, const Expr& threads,
                                    const Assumptions& assume) {
  if (!nest.reductions.empty()) {
    return {.kernels = {ScatterScheduler(nest, sizes, target, threads, assume).schedule()}};
  }
  ScheduledCluster result;
  for (const Stmt& stmt : nest.toPointwiseNests()) {
    const Nest parts = Nest::of(splitDividedLoops(stmt));
    const ReductionNest rows{.rows = parts.loops, .perRow = statementsOf(parts.body)};
    if (std::ranges::none_of(rows.perRow, isUpdate)) {
      result.append(scheduleForCpu({stmt}, target, "checks", assume));
    } else {
      result.kernels.push_back(
          ScatterScheduler(withColumns(rows), sizes, target, threads, assume).schedule());
    }
  }
  return result;
}

}  // namespace fusewire
