#pragma once

// A scatter on the CPU, with no atomics. Threads divide the destination, and each element takes its
// updates in order, so the result is the same for any number of threads.
//
// The loops of a scatter are of three sorts. Outermost are *batches* and innermost *columns*, along
// both of which no two iterations meet. Between them are the *updates*, such as a graph's edges.
// Threads take batches if there are enough. Otherwise each owns a range of the destination:
//
//     for part in threads:
//       for block in updates:
//         list = those of the block whose index is in this part      (without a branch)
//         for k in list:   length[k] = ...                           (vectors across updates)
//         for k in list:
//           for j in columns:   y[index[k], j] += f(length[k], j)    (vectors along columns)

#include "loopnest/analysis/reduction_nest.h"
#include "loopnest/schedulers/common/scheduled_cluster.h"
#include "loopnest/target.h"
#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// `nest` has one atomic store, to a buffer of `sizes`, and any checks.
ScheduledCluster scheduleCpuScatter(const ReductionNest& nest, const Exprs& sizes,
                                    const Target& target, const Expr& threads,
                                    const Assumptions& assume);

}  // namespace fusewire
