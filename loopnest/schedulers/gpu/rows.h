#pragma once

// How a block of GPU threads takes whole rows of a canonical reduction nest. Each thread reduces
// its share of a row. Then the threads of a warp exchange their results by shuffles, and the warps
// theirs through shared memory.

#include "loopnest/analysis/reduction_nest.h"
#include "loopnest/schedulers/common/scheduled_cluster.h"
#include "loopnest/schedulers/gpu/alignment.h"

namespace fusewire {

/// All counts but `turns` are powers of two, and a block has whole warps.
struct GpuRowShape {
  /// Neighbouring threads and lanes take neighbouring rows, and not neighbouring columns.
  bool isOuter = false;
  int64_t rowThreads = 1;     ///< Of a block, each for other rows.
  int64_t columnThreads = 1;  ///< That share a row.
  int lanes = 1;              ///< Of a thread's accesses. They divide the loop that they run along.
  int64_t turns = 1;          ///< The accesses that a thread starts before it waits for any.
  /// Otherwise the turns cover the row, and it stays in registers from pass to pass.
  bool isLooped = false;
  int64_t fullTurns = 0;  ///< Of a held row: these are known to lie within it.
};

/// The condition is what the alignment of the lanes needs.
ScheduledCluster::Variant scheduleGpuRows(const ReductionNest& nest, const GpuRowShape& shape,
                                          const Misalignments& misalignments);

}  // namespace fusewire
