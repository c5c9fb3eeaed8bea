#pragma once

// The schedulers, in the order in which they are asked. The first that does not decline some work
// gets it.

#include "loopnest/fusion/clustering.h"
#include "loopnest/schedule_options.h"
#include "loopnest/schedulers/common/scheduled_cluster.h"

namespace fusewire {

/// For a cluster that is no library call.
ScheduledCluster scheduleCluster(const KernelCluster& cluster, const ScheduleOptions& options,
                                 const Assumptions& assume);

}  // namespace fusewire
