#pragma once

// When a cluster can compute a reduction, a scan or a sort in its own loops. See clustering.h.

#include <vector>

#include "loopnest/fusion/stage_cluster.h"
#include "loopnest/fusion/stage_reads.h"

namespace fusewire {

/// Why a stage is not computed where it is read, or null if it is.
using FusionBlocker = const char*;

/// Has `cluster` compute the reduction `stage` at `read`. After a blocker the cluster is unchanged.
FusionBlocker tryToAddReduction(StageCluster& cluster, const Stage& stage, const StageRead& read,
                                Assumptions& assume);

/// The term of a reduction that has been added, in the variables of its cluster.
Reduction termIn(const StageCluster& cluster, const Stage& stage, const StageRead& read);

/// The stages that are reductions, or follow from one element by element.
BufferNames findStatistics(const std::vector<Stage>& stages);

}  // namespace fusewire
