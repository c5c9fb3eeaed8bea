#pragma once

// When a group can compute a reduction, a scan or a sort in its own loops. See clustering.h.

#include <vector>

#include "loopnest/fusion/stage_cluster.h"
#include "loopnest/fusion/stage_reads.h"

namespace fusewire {

/// Why a stage is not computed where it is read, or null if it is.
using FusionObstacle = const char*;

/// Has `group` compute the reduction `stage` at `read`. After an obstacle the group is unchanged.
FusionObstacle tryToAddFold(StageGroup& group, const Stage& stage, const StageRead& read,
                            Assumptions& assume);

/// The term of a fold that has been added, in the variables of its group.
Reduction termIn(const StageGroup& group, const Stage& stage, const StageRead& read);

/// The stages that are reductions, or follow from one element by element.
BufferNames findStatistics(const std::vector<Stage>& stages);

}  // namespace fusewire
