#pragma once

#include <vector>

#include "loopnest/fusion/stage_cluster.h"
#include "loopnest/fusion/stage_reads.h"

namespace fusewire {

/// Whether a pointwise `stage` needs a kernel of its own, since within its readers' it would gather
/// its operands across their layout.
bool wouldGatherInReaders(const Stage& stage, const std::vector<StageRead>& reads,
                          const std::vector<StageCluster>& clusters, const Target& target,
                          const Assumptions& assume);

}  // namespace fusewire
