#pragma once

// Schedules for a nest that `scansOrSorts`, and has no statements for whole rows.

#include "loopnest/analysis/reduction_nest.h"
#include "loopnest/schedulers/common/scheduled_cluster.h"
#include "loopnest/target.h"
#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// One kernel, by one of the schedules below.
ScheduledCluster scheduleScansOrSorts(const ReductionNest& nest, const Target& target,
                                      const Assumptions& assume);

// These take a canonical nest.

/// The terms are combined strictly in order, as eager does it.
Stmt scheduleCpuScans(const ReductionNest& canonical, const Target& target,
                      const Assumptions& assume);
Stmt scheduleGpuScans(const ReductionNest& nest, const Assumptions& assume);

// A sort finds each item's place by counting the keys that come before its own. That is quadratic,
// but has no branch and fills every lane, so it beats a comparison sort on short lines.
Stmt scheduleCpuSorts(const ReductionNest& nest, const Target& target, const Assumptions& assume);
Stmt scheduleGpuSorts(const ReductionNest& nest);

/// Consecutive sorts by one key, such as those of values and of their positions.
std::vector<std::vector<RowReduction>> groupByKey(const std::vector<RowReduction>& sorts);

/// Whether `other`, a key at another position of a line, goes before `own`.
Expr goesBefore(const Expr& other, const Expr& own, const Expr& otherIsEarlier);

}  // namespace fusewire
