#pragma once

#include "loopnest/schedulers/common/scheduled_cluster.h"
#include "loopnest/schedulers/gpu/alignment.h"
#include "loopnest/target.h"
#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// Of a GPU thread's vector, however narrow its elements are.
constexpr int kMaxLanes = 8;

/// Gives each of a cluster's nests a range of blocks in one grid, or in a few if there are many.
/// Threads make 16-byte accesses where alignment allows, and transposed loads go through shared
/// memory. Where alignment depends on symbols, a kernel has a second variant that needs none.
ScheduledCluster scheduleForGpu(const Stmts& nests, const Target& target,
                                const Misalignments& misalignments, const Assumptions& assume);

/// The plainest schedule: one thread for each point of a perfect nest of unordered loops.
Stmt bindOneThreadPerPoint(const Stmt& nest);

}  // namespace fusewire
