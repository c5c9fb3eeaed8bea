#include "loopnest/schedulers/cpu/reduction_scheduler.h"

#include <algorithm>

#include "loopnest/analysis/cost.h"
#include "loopnest/schedulers/common/canonical_reduction.h"
#include "loopnest/schedulers/cpu/rows.h"
#include "loopnest/schedulers/cpu/scheduler.h"
#include "loopnest/schedulers/cpu/threads.h"
#include "tensorexpr/analysis/index_analysis.h"

namespace fusewire {
namespace {

/// A row of this many floats stays in the second-level cache with what its passes keep.
constexpr int64_t kLongestWholeRow = 1 << 15;
/// And this many in the first.
constexpr int64_t kChunkElements = 1 << 12;
/// A chunk of an outer reduction is at least this long, so that its results are few.
constexpr int64_t kMinOuterChunk = 128;
/// With this many rows, threads have enough to share.
constexpr int64_t kManyRows = 1 << 13;

constexpr int64_t kMaxInterleavedRows = 4;

/// A shorter row is better off without a cascade, and with one accumulator.
constexpr int kShortRowVectors = 8;

/// Whether vectors along `loop` reach `access` by shuffles, with no gather.
bool isShuffled(const Access& access, const For& loop, int64_t widestStride) {
  const std::optional<Expr> stride = strideIn(access.address(), loop.variable);
  return stride && le(*stride, widestStride).is(1);
}

/// A few innermost columns, such as the channels of pixels, would leave most lanes idle. The loop
/// around them then takes the vectors, unless its gathers would outweigh the work.
ReductionNest withLongColumnsInnermost(ReductionNest nest, const Assumptions& assume) {
  constexpr int64_t kFewestLongColumns = 16;
  constexpr int64_t kMinCostToGather = 16;
  std::vector<For>& columns = nest.columns;
  if (columns.size() < 2 || !le(columns.back().extent, kMaxInterleavedRows).is(1)) {
    return nest;
  }
  For& around = columns[columns.size() - 2];
  const bool shuffles = std::ranges::all_of(accessesAlongRow(nest), [&](const Access& access) {
    return isShuffled(access, around, kMaxInterleavedRows);
  });
  const bool isCostly = costOf(postOrder(nest.expressions())) >= kMinCostToGather;
  if (assume.estimate(around.variable->limit) >= kFewestLongColumns && (shuffles || isCostly)) {
    std::swap(around, columns.back());
  }
  return nest;
}

ScheduledCluster oneKernel(const Stmt& body) {
  return {.kernels = {{{.condition = boolConstant(true), .body = body}}}};
}

}  // namespace

bool CpuReductionScheduler::choosesOuter(const ReductionNest& nest) const {
  if (!isOuterReduction(nest, assume())) {
    return false;
  }
  // A few interleaved rows, such as the coordinates of points, would leave most lanes idle.
  const auto suitsColumns = [&](const Access& access) {
    return isShuffled(access, nest.columns.back(), access.isStore() ? 1 : kMaxInterleavedRows);
  };
  return !le(nest.rows.back().extent, kMaxInterleavedRows).is(1) ||
         !std::ranges::all_of(accessesAlongRow(nest), suitsColumns);
}

ReductionScheduler::Chunking CpuReductionScheduler::chooseChunking(const ReductionNest& nest,
                                                                   bool isOuter) const {
  if (!isOuter) {
    // A lone row of costly terms is worth sharing among threads much sooner.
    const bool isLoneAndCostly = iterationsOf(nest.rows).is(1) &&
                                 workOf(nest.expressions()) * kLongestWholeRow > 8 * kGrainWork;
    return {isLoneAndCostly ? 2 * kChunkElements : kLongestWholeRow, kChunkElements};
  }
  const int64_t across = assume().estimate(nest.rows.back().extent);
  const int64_t chunk = std::max(kMinOuterChunk, kChunkElements / across);
  const bool hasManyRows = assume().estimate(iterationsOf(nest.rows)) >= kManyRows;
  return {chunk * (hasManyRows ? 16 : 4), chunk};
}

ScheduledCluster CpuReductionScheduler::scheduleRows(const Rows& rows) {
  const auto schedule = [&](int64_t maxLength) {
    const CpuRowOptions options{target_, maxLength, freshName()};
    if (rows.isOuter) {
      return oneKernel(scheduleOuterReduction(rows.nest, options, assume()));
    }
    const ReductionNest nest = withLongColumnsInnermost(rows.nest, assume());
    return oneKernel(scheduleInnerReduction(nest, options, assume()));
  };
  const int64_t shortRow = kShortRowVectors * target_.vectorBytes / byteSize(DType::Float32);
  const Expr isShort = le(iterationsOf(rows.nest.columns), shortRow);
  // A part of a split row runs too seldom, or is too long, to be worth a second version.
  if (rows.isOuter || isShort.op() == Op::Constant || rows.maxLength == INT64_MAX) {
    return schedule(rows.maxLength);
  }
  ScheduledCluster result;
  result.append(schedule(shortRow), isShort);
  result.append(schedule(rows.maxLength), ~isShort);
  return result;
}

ScheduledCluster CpuReductionScheduler::schedulePointwise(const Stmts& nests) {
  return scheduleForCpu(nests, target_, freshName(), assume());
}

}  // namespace fusewire
