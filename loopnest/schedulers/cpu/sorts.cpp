#include <algorithm>
#include <bit>

#include "loopnest/schedulers/common/loops.h"
#include "loopnest/schedulers/common/row_passes.h"
#include "loopnest/schedulers/common/scans_and_sorts.h"
#include "loopnest/schedulers/cpu/threads.h"
#include "loopnest/schedulers/cpu/vectors.h"
#include "loopnest/transforms/bind.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

/// The registers of keys that are ranked together, and share each load of another key.
constexpr int64_t kVectorsPerBlock = 4;
/// For so few, plain stores are quicker than a scatter.
constexpr int64_t kMostLanesPlacedSingly = 8;

class SortScheduler {
 public:
  SortScheduler(const ReductionNest& nest, const Target& target, const Assumptions& assume)
      : nest_(&nest), columns_(nest.columns.front()), target_(target), assume_(&assume) {}

  Stmt schedule() {
    Block row;
    for (const std::vector<RowReduction>& sorts : groupByKey(nest_->reductions)) {
      row.statements.push_back(sortByOneKey(sorts));
    }
    row.statements.push_back(forEachColumn(Block{nest_->perElement}));

    std::vector<For> loops = nest_->rows;
    loops.push_back(columns_);
    loops.push_back(loopOver(loopVariable("comparison", ceilDiv(columns_.extent, 2)), {}));
    return shareAmongThreads(loops, nest_->rows.size(), allocateLocally(locals_, row), {},
                             *assume_);
  }

 private:
  Buffer addLocal(DType dtype, int64_t elements) {
    locals_.push_back(
        {Buffer::flat("sort" + std::to_string(locals_.size()), dtype), indexConstant(elements)});
    return locals_.back().buffer;
  }

  /// With the results so far in place of their placeholders.
  Stmt forEachColumn(const Stmt& work) const {
    const Stmt body = substitute(work, results_);
    const Stmt loop = loopLike(columns_, LoopKind::Unordered, body);
    const VectorShape shape = chooseVectorShape(body, {columns_.variable}, target_);
    const auto length = static_cast<unsigned>(columns_.extent.integer().value_or(0));
    // A load just after a masked store stalls, so a short line gets a short vector.
    const auto lanes = static_cast<int>(std::bit_ceil(length));
    return lanes > 1 && lanes < shape.nativeLanes ? vectorize(loop, lanes)
                                                  : vectorizeLoop(loop, shape);
  }

  int64_t lanesFor(DType key) const {
    const auto length = static_cast<uint64_t>(assume_->estimate(columns_.extent));
    const int64_t vector = target_.vectorBytes / byteSize(key);
    // A symbolic length may grow, so it gets at least one whole vector.
    const int64_t fewest = columns_.extent.integer() ? 1 : vector;
    return std::clamp(static_cast<int64_t>(std::bit_ceil(length)), fewest,
                      vector * kVectorsPerBlock);
  }

  Stmt sortByOneKey(const std::vector<RowReduction>& sorts) {
    const Expr& length = columns_.extent;
    const Expr& key = sorts.front().reduction.operands.front();
    const int64_t lanes = lanesFor(key.dtype());
    const int64_t room = std::min(length->bounds.max, kLongestSortedLine) + lanes;
    const Expr lane = loopVariable("lane", indexConstant(lanes));
    const Expr block = loopVariable("block", ceilDiv(length, lanes));
    const Expr position = block * lanes + lane;

    const Buffer keys = addLocal(key.dtype(), room);
    const Expr rank = load(addLocal(key.dtype(), lanes), {lane});
    Block fill{{Store{keys, {columns_.variable}, key}}};
    Block place;
    ExprMap sorted;
    for (const auto& [reduction, result] : sorts) {
      const Buffer items = addLocal(result.dtype(), room);
      const Buffer ordered = addLocal(result.dtype(), room);
      fill.statements.emplace_back(Store{items, {columns_.variable}, reduction.term()});
      place.statements.emplace_back(
          Store{ordered, {cast(DType::Index, rank)}, load(items, {position})});
      sorted.emplace(result, load(ordered, {columns_.variable}));
    }
    // The lanes past the end count too, which spares a mask, so they need some key.
    const Store pad{keys, {(block->limit - 1) * lanes + lane}, constant(key.dtype(), 0)};
    const bool scatters = lanes > kMostLanesPlacedSingly;
    const For placeInBlock{.variable = lane,
                           .extent = minOf(lanes, length - block * lanes),
                           .body = place,
                           .kind = scatters ? LoopKind::Vector : LoopKind::Serial,
                           .lanes = scatters ? static_cast<int>(lanes) : 0};
    const Block steps{{boundLoop(lane, LoopKind::Vector, pad), forEachColumn(fill),
                       loopOver(block, Block{{countRanks(keys, rank, block), placeInBlock}})}};
    results_.merge(sorted);
    return steps;
  }

  /// Gives `rank`, which is indexed by lane, the places of the keys of `block`.
  Stmt countRanks(const Buffer& keys, const Expr& rank, const Expr& block) const {
    const Expr& lane = rank.operand(0);
    const Expr& length = columns_.extent;
    const Expr first = block * lane->limit;
    const Expr end = minOf(first + lane->limit, length);
    const Expr own = load(keys, {first + lane});
    const Expr step = loopVariable("step", length);
    const auto count = [&](const Expr& extent, const Expr& isBefore) {
      const Store add = assign(rank, rank + cast(rank.dtype(), isBefore));
      return For{
          .variable = step, .extent = extent, .body = boundLoop(lane, LoopKind::Vector, add)};
    };
    const Expr isEarlier = lt(cast(rank.dtype(), step), cast(rank.dtype(), lane));
    // Of the earlier blocks it counts the keys that are not greater, by taking away those that are.
    const Store takeAway = assign(rank, rank - cast(rank.dtype(), lt(own, load(keys, {step}))));
    return Block{{
        boundLoop(lane, LoopKind::Vector, assign(rank, cast(rank.dtype(), first))),
        For{.variable = step, .extent = first, .body = boundLoop(lane, LoopKind::Vector, takeAway)},
        count(end - first, goesBefore(load(keys, {first + step}), own, isEarlier)),
        count(length - end, lt(load(keys, {end + step}), own)),
    }};
  }

  const ReductionNest* nest_;
  For columns_;
  Target target_;
  const Assumptions* assume_;
  std::vector<Scratch> locals_;
  ExprMap results_;
};

}  // namespace

Stmt scheduleCpuSorts(const ReductionNest& nest, const Target& target, const Assumptions& assume) {
  return SortScheduler(nest, target, assume).schedule();
}

}  // namespace fusewire
