#include "loopnest/schedulers/common/reduction_scheduler.h"

#include <algorithm>

#include "loopnest/schedulers/common/canonical_reduction.h"

namespace fusewire {

ScheduledCluster ReductionScheduler::schedule(const ReductionNest& nest) {
  return schedule(nest, /*maySplit=*/true);
}

ScheduledCluster ReductionScheduler::schedule(const ReductionNest& nest, bool maySplit) {
  if (nest.reductions.empty()) {
    const Stmts nests = nest.toPointwiseNests();
    return nests.empty() ? ScheduledCluster() : schedulePointwise(nests);
  }
  const ReductionNest canonical = canonicalize(nest, assume());
  if (const std::optional<Distributed> parts = maySplit ? split(canonical) : std::nullopt) {
    ScheduledCluster result = schedule(parts->first, /*maySplit=*/false);
    result.append(schedule(parts->second, /*maySplit=*/false));
    result.append({.scratch = parts->scratch});
    return result;
  }
  if (hasShortColumnsInsideRows(canonical, assume())) {
    const size_t innermost = canonical.columns.size() - 1;
    const Factored factored = rfactor(canonical, {innermost}, Parts::Innermost, freshName());
    ScheduledCluster result = schedule(factored.partial);
    result.append(scheduleAfterParts(factored));
    return result;
  }
  return scheduleCanonical(canonical);
}

ScheduledCluster ReductionScheduler::scheduleInChunks(const ReductionNest& nest, int64_t chunk) {
  const ReductionNest canonical = canonicalize(nest, assume());
  return scheduleChunks(canonical, choosesOuter(canonical), chunk);
}

bool ReductionScheduler::choosesOuter(const ReductionNest& nest) const {
  return isOuterReduction(nest, assume());
}

ScheduledCluster ReductionScheduler::scheduleCanonical(const ReductionNest& nest) {
  const bool isOuter = choosesOuter(nest);
  const auto [longestWhole, chunk] = chooseChunking(nest, isOuter);
  const Expr isLong = gt(iterationsOf(nest.columns), longestWhole);
  ScheduledCluster result;
  if (!isLong.is(1)) {
    result.append(scheduleRows({nest, isOuter, longestWhole, nest.columns.back().extent}), ~isLong);
  }
  if (!isLong.is(0)) {
    result.append(scheduleChunks(nest, isOuter, chunk), isLong);
  }
  return result;
}

ScheduledCluster ReductionScheduler::scheduleChunks(const ReductionNest& nest, bool isOuter,
                                                    int64_t chunk) {
  // A chunk holds whole inner loops as long as those are short enough.
  size_t depth = nest.columns.size() - 1;
  Expr inside = indexConstant(1);
  while (depth > 0 && assume().estimate(inside * nest.columns[depth].extent) < chunk) {
    inside = inside * nest.columns[depth--].extent;
  }
  const Expr factor = maxOf(floorDiv(chunk, inside), 1);
  // Rows that are neighbours in memory stay neighbours in time.
  const Parts parts = isOuterReduction(nest, assume()) ? partsOfOuterRows() : Parts::Innermost;
  const Factored factored = rfactorChunks(nest, depth, factor, parts, freshName());
  ScheduledCluster result = scheduleRows(
      {.nest = factored.partial, .isOuter = isOuter, .run = nest.columns.back().extent});
  result.append(scheduleAfterParts(factored));
  return result;
}

ScheduledCluster ReductionScheduler::scheduleAfterParts(const Factored& factored) {
  const ReductionNest merge = canonicalize(factored.merge, assume());
  ScheduledCluster result = scheduleRows(
      {.nest = merge, .isOuter = choosesOuter(merge), .run = merge.columns.back().extent});
  result.append(schedule(factored.rest));
  result.append({.scratch = factored.scratch});
  return result;
}

}  // namespace fusewire
