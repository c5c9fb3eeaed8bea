#include "loopnest/schedulers/cpu/reduction_scheduler.h"

#include <algorithm>

#include "loopnest/analysis/cost.h"
#include "loopnest/schedulers/common/canonical_reduction.h"
#include "loopnest/schedulers/cpu/lane_loops.h"
#include "loopnest/schedulers/cpu/reduction_splits.h"
#include "loopnest/schedulers/cpu/rows.h"
#include "loopnest/schedulers/cpu/scheduler.h"
#include "loopnest/schedulers/cpu/threads.h"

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

constexpr int64_t kMinColumnsToDistribute = 32;

/// A shorter row is better off without a cascade, and with one accumulator.
constexpr int kShortRowVectors = 8;

ScheduledCluster oneKernel(const Stmt& body) {
  return {.kernels = {{{.condition = boolConstant(true), .body = body}}}};
}

}  // namespace

bool CpuReductionScheduler::choosesOuter(const ReductionNest& nest) const {
  return isOuterReduction(nest, assume()) && !hasFewInterleavedRows(nest);
}

std::optional<Distributed> CpuReductionScheduler::split(const ReductionNest& nest) {
  const bool isOuter = choosesOuter(nest);
  if (idlesLanesOnCostlyElements(nest, iterationsOf(isOuter ? nest.rows : nest.columns), target_)) {
    return distribute(nest, freshName());
  }
  if (isOuter && !nest.perElement.empty() &&
      assume().estimate(nest.columns.back().extent) >= kMinColumnsToDistribute) {
    // Only its stores may keep a few interleaved rows from having vectors along them.
    Distributed parts = distribute(nest, freshName());
    if (hasFewInterleavedRows(parts.first)) {
      return parts;
    }
  }
  const For& lanes = isOuter ? nest.rows.back() : nest.columns.back();
  if (const std::optional<Expr> gathered = findRepeatedGather(nest, lanes, assume())) {
    return packOperand(nest, *gathered, lanes, freshName());
  }
  return std::nullopt;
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
  const ReductionNest nest = rows.isOuter ? withLongRowsInnermost(rows.nest, assume())
                                          : withLongColumnsInnermost(rows.nest, assume());
  const auto schedule = [&](int64_t maxLength) {
    const CpuRowOptions options{target_, maxLength, freshName()};
    if (rows.isOuter) {
      return oneKernel(scheduleOuterReduction(nest, options, assume()));
    }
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
