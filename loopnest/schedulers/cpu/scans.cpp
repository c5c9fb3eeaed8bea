#include <algorithm>

#include "loopnest/analysis/cost.h"
#include "loopnest/schedulers/common/canonical_reduction.h"
#include "loopnest/schedulers/common/loops.h"
#include "loopnest/schedulers/common/row_passes.h"
#include "loopnest/schedulers/common/scans_and_sorts.h"
#include "loopnest/schedulers/cpu/lane_loops.h"
#include "loopnest/schedulers/cpu/threads.h"
#include "loopnest/schedulers/cpu/vectors.h"
#include "loopnest/transforms/split.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

/// Short enough that the processor overlaps one block's chain of additions with the next's terms.
constexpr int64_t kBlockColumns = 64;
/// Work that costs no more hides behind the latency of combining, even without vectors.
constexpr int64_t kMaxScalarCost = 12;
/// That of a load and a cast.
constexpr int64_t kMaxCostOfPlainTerms = 2;
/// Vectors along such a row would be part empty, and would wait for its scalar stores.
constexpr int64_t kMaxShortColumns = 12;
constexpr int64_t kInterleavedRows = 4;
constexpr int64_t kWideScanStrip = 512;
constexpr int64_t kNarrowScanStrip = 16;
constexpr int64_t kEnoughScanStrips = 8;

class ScanScheduler {
 public:
  ScanScheduler(const ReductionNest& nest, const Target& target, const Assumptions& assume)
      : nest_(&nest), target_(target), assume_(&assume) {}

  /// One row at a time, in blocks. Vectors compute the terms and use the results, and between them
  /// a scalar loop does nothing but combine.
  Stmt alongRows() {
    const For& columns = nest_->columns.front();
    const auto [blocks, inBlock] = splitHeader(columns, indexConstant(kBlockColumns));
    const Expr& slot = inBlock.variable;
    ExprMap places = {{columns.variable, blocks.variable * kBlockColumns + slot}};
    Block start;
    Block block;
    for (const auto& [reduction, result] : nest_->reductions) {
      const Expr carry = addLocal(result.dtype(), 1, indexConstant(0));
      const Expr line = addLocal(result.dtype(), kBlockColumns, slot);
      start.statements.emplace_back(assign(carry, reduction.identity()));
      block.statements.push_back(
          inVectors(inBlock, assign(line, substitute(reduction.term(), places))));
      const Block step{{assign(carry, reduction.combine(line, carry)), assign(line, carry)}};
      block.statements.push_back(loopLike(inBlock, LoopKind::Serial, step));
      places.emplace(result, line);
    }
    block.statements.push_back(inVectors(inBlock, substitute(Block{nest_->perElement}, places)));
    const Block row{{start, loopLike(blocks, LoopKind::Serial, block)}};
    return share(nest_->rows, nest_->rows.size(), row);
  }

  /// Scalar code for a few rows at once, whose chains of combinations overlap.
  Stmt interleaved() {
    std::vector<For> loops = nest_->rows;
    std::vector<ExprMap> rows(1);
    if (!loops.empty() && assume_->estimate(loops.back().extent) >= 4 * kInterleavedRows) {
      const For whole = loops.back();
      const auto [strips, inStrip] = splitHeader(whole, indexConstant(kInterleavedRows));
      loops.back() = strips;
      loops.push_back(inStrip);
      rows.clear();
      for (int64_t row = 0; row < kInterleavedRows; ++row) {  // The last strip may repeat a row.
        const Expr position = strips.variable * kInterleavedRows + row;
        rows.push_back({{whole.variable, minOf(position, whole.extent - 1)}});
      }
    }
    Block start;
    Block step;
    for (const ExprMap& places : rows) {
      step.statements.push_back(takeColumn(places, 1, indexConstant(0), start));
    }
    const Block strip{{start, loopLike(nest_->columns.front(), LoopKind::Serial, step)}};
    return share(loops, nest_->rows.size(), strip);
  }

  /// A strip of rows at a time, with a lane for each.
  Stmt acrossRows() {
    const For& across = nest_->rows.back();
    int64_t width = kWideScanStrip;
    while (width > kNarrowScanStrip &&
           assume_->estimate(iterationsOf(nest_->rows)) < width * kEnoughScanStrips) {
      width /= 2;
    }
    width = std::min(width, across.extent->bounds.max);
    const auto [strips, inStrip] = splitHeader(across, indexConstant(width));
    Block start;
    const Stmt step = takeColumn({{across.variable, strips.variable * width + inStrip.variable}},
                                 width, inStrip.variable, start);
    const Block strip{{inVectors(inStrip, start), loopLike(nest_->columns.front(), LoopKind::Serial,
                                                           inVectors(inStrip, step))}};
    std::vector<For> loops = nest_->rows;
    loops.back() = strips;
    loops.push_back(inStrip);
    return share(loops, nest_->rows.size(), strip);
  }

 private:
  Expr addLocal(DType dtype, int64_t elements, const Expr& slot) {
    const Buffer buffer = Buffer::flat("scan" + std::to_string(locals_.size()), dtype);
    locals_.push_back({buffer, indexConstant(elements)});
    return load(buffer, {slot});
  }

  /// All the work for one column, with carries at `slot` of `slots`. Adds to `start` what clears
  /// them.
  Stmt takeColumn(ExprMap places, int64_t slots, const Expr& slot, Block& start) {
    Block step;
    for (const auto& [reduction, result] : nest_->reductions) {
      const Expr carry = addLocal(result.dtype(), slots, slot);
      const Expr term = substitute(reduction.term(), places);
      start.statements.emplace_back(assign(carry, reduction.identity()));
      step.statements.emplace_back(assign(carry, reduction.combine(term, carry)));
      places.emplace(result, carry);
    }
    step.statements.push_back(substitute(Block{nest_->perElement}, places));
    return step;
  }

  Stmt inVectors(const For& loop, const Stmt& body) const {
    return vectorizeLoop(loopLike(loop, LoopKind::Unordered, body),
                         chooseVectorShape(body, {loop.variable}, target_));
  }

  Stmt share(std::vector<For> loops, size_t depth, const Stmt& body) const {
    loops.push_back(nest_->columns.front());
    // A step that waits for the last one costs as much as this many vector instructions.
    constexpr int64_t kSerialSteps = 4;
    loops.push_back(loopOver(loopVariable("wait", indexConstant(kSerialSteps)), {}));
    return shareAmongThreads(loops, depth, allocateLocally(locals_, body), nest_->expressions(),
                             *assume_);
  }

  const ReductionNest* nest_;
  Target target_;
  const Assumptions* assume_;
  std::vector<Scratch> locals_;
};

/// Then gathering from several rows is cheaper than combining one term at a time.
bool combinesSlowly(const RowReduction& rowReduction) {
  return rowReduction.reduction.reducer == Reducer::LogAddExp;
}

/// Within a cycle, so that no chain of combinations holds up the next.
bool combinesAtOnce(const RowReduction& rowReduction) {
  return rowReduction.reduction.reducer == Reducer::Sum && !isFloat(rowReduction.result.dtype());
}

}  // namespace

Stmt scheduleCpuScans(const ReductionNest& canonical, const Target& target,
                      const Assumptions& assume) {
  const ReductionNest nest = withLongRowsInnermost(canonical, assume);
  const int64_t cost = costOf(postOrder(nest.expressions()));
  const bool isCheap = cost <= kMaxScalarCost;
  const bool hasShortRows = le(nest.columns.front().extent, kMaxShortColumns).is(1);
  const bool prefersLanes =
      !nest.rows.empty() &&
      ((hasShortRows && !isCheap) || std::ranges::any_of(nest.reductions, combinesSlowly));
  ScanScheduler scheduler(nest, target, assume);
  if (prefersLanes || isOuterReduction(nest, assume)) {
    return scheduler.acrossRows();
  }
  const bool hasLongRows = assume.estimate(nest.columns.front().extent) >= kBlockColumns;
  const bool hidesNoWork = hasLongRows && cost > kMaxCostOfPlainTerms &&
                           std::ranges::all_of(nest.reductions, combinesAtOnce);
  return isCheap && !hidesNoWork ? scheduler.interleaved() : scheduler.alongRows();
}

}  // namespace fusewire
