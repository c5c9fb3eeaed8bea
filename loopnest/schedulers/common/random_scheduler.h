#pragma once

#include <cstdint>

#include "loopnest/schedulers/common/reduction_scheduler.h"
#include "loopnest/target.h"

namespace fusewire {

/// Applies random transforms to a cluster's nests, passing over those that are refused. A wrong
/// result then shows a fault in a transform, in its legality check or in a back end.
ScheduledCluster scheduleRandomly(const Stmts& nests, const Target& target, uint64_t seed);

/// Factors `nest` into chunks of a random size, and leaves the parts to `scheduler`.
ScheduledCluster factorRandomly(const ReductionNest& nest, ReductionScheduler& scheduler,
                                uint64_t seed);

}  // namespace fusewire
