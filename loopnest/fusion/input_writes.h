#pragma once

// Writes to a plan's inputs come last, after every check and every read of what they replace.

#include "loopnest/fusion/clustering.h"

namespace fusewire {

/// As `clusterStages`. A write computes its own value if that reads the input only at the element
/// that it writes, and no later kernel reads the input. Otherwise its value is stored first.
std::vector<KernelCluster> clusterAroundWrites(std::vector<Stage>& stages,
                                               const BufferNames& outputs, const TargetOf& targetOf,
                                               Assumptions& assume);

}  // namespace fusewire
