#pragma once

// The lanes of a pooling window, of a stencil or of interleaved channels read near each other, but
// not densely. A thread copies that stretch to registers with aligned vectors, and reads there.
//
//     for lane < 4:                           for lane < 4: w[lane] = x[8 * i + lane]
//       f(x[8 * i + 2 * lane],          ->    for lane < 4: w[4 + lane] = x[8 * i + 4 + lane]
//         x[8 * i + 2 * lane + 1])            for lane < 4: f(w[2 * lane], w[2 * lane + 1])

#include "loopnest/schedulers/common/scheduled_cluster.h"
#include "loopnest/schedulers/gpu/alignment.h"
#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// A loop without the clamps along it that no iteration of the present call reaches, such as a
/// pooling window's at an even width. Those would hide the steps of its lanes.
struct UnclampedLoop {
  Stmt loop;
  Expr condition;  ///< Uniform. Under it, the loop does what it did.
};

UnclampedLoop dropIdleClamps(const For& loop, const Assumptions& assume);

/// Reads through windows in a whole kernel, where the present call is aligned for it. The condition
/// grows by what the copies need.
ScheduledCluster::Variant readThroughWindows(const ScheduledCluster::Variant& kernel,
                                             const Misalignments& misalignments,
                                             const Assumptions& assume);

}  // namespace fusewire
