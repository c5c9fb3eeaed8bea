#include "loopnest/schedulers/cpu/reduction_scheduler.h"

#include <algorithm>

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

ScheduledCluster oneKernel(const Stmt& body) {
  return {.kernels = {{{.condition = boolConstant(true), .body = body}}}};
}

}  // namespace

bool CpuReductionScheduler::choosesOuter(const ReductionNest& nest) const {
  if (!isOuterReduction(nest, assume())) {
    return false;
  }
  // A few interleaved rows, such as the coordinates of points, would leave most lanes idle.
  const auto isShuffled = [&](const Access& access) {
    const std::optional<Expr> stride = strideIn(access.address(), nest.columns.back().variable);
    const int64_t widest = access.isStore() ? 1 : kMaxInterleavedRows;
    return stride && le(*stride, widest).is(1);
  };
  return !le(nest.rows.back().extent, kMaxInterleavedRows).is(1) ||
         !std::ranges::all_of(accessesAlongRow(nest), isShuffled);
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
    return oneKernel(rows.isOuter ? scheduleOuterReduction(rows.nest, options, assume())
                                  : scheduleInnerReduction(rows.nest, options, assume()));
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
