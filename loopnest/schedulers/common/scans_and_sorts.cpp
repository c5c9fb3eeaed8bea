#include "loopnest/schedulers/common/scans_and_sorts.h"

#include <algorithm>

#include "loopnest/schedulers/common/canonical_reduction.h"

namespace fusewire {

ScheduledCluster scheduleScansOrSorts(const ReductionNest& nest, const Target& target,
                                      const Assumptions& assume) {
  const ReductionNest canonical = canonicalize(nest, assume);
  Stmt body;
  if (nest.reductions.front().reduction.reducer == Reducer::Sorted) {
    body = target.isGpu ? scheduleGpuSorts(canonical) : scheduleCpuSorts(canonical, target, assume);
  } else {
    body = target.isGpu ? scheduleGpuScans(canonical, assume)
                        : scheduleCpuScans(canonical, target, assume);
  }
  return {.kernels = {{{.condition = boolConstant(true), .body = body}}}};
}

std::vector<std::vector<RowReduction>> groupByKey(const std::vector<RowReduction>& sorts) {
  std::vector<std::vector<RowReduction>> groups;
  for (const RowReduction& sort : sorts) {
    const Exprs& operands = sort.reduction.operands;
    const auto canShareRanks = [&](const RowReduction& earlier) {
      return earlier.reduction.operands.front() == operands.front() &&
             !contains(operands.back(), earlier.result);
    };
    if (groups.empty() || !std::ranges::all_of(groups.back(), canShareRanks)) {
      groups.emplace_back();
    }
    groups.back().push_back(sort);
  }
  return groups;
}

Expr goesBefore(const Expr& other, const Expr& own, const Expr& otherIsEarlier) {
  return lt(other, own) | (eq(other, own) & otherIsEarlier);
}

}  // namespace fusewire
