#pragma once

#include <string>

#include "loopnest/schedulers/common/scheduled_cluster.h"
#include "loopnest/target.h"
#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// Makes one kernel of a cluster's nests. For each, it hoists broadcasts into scratch, tiles
/// transposed loads, vectorises the innermost loop and shares the outer ones among threads.
/// It makes no assumption: the kernel is right for all sizes.
ScheduledCluster scheduleForCpu(const Stmts& nests, const Target& target,
                                const std::string& scratchPrefix, const Assumptions& assume);

}  // namespace fusewire
