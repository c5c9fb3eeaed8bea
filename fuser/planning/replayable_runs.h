#pragma once

#include <vector>

#include "fuser/planning/plan.h"
#include "tensorexpr/ir/control_flow.h"

namespace fusewire {

/// The longest runs of `steps` that a graph can hold and that are worth one, without their
/// `blockBytes`.
std::vector<ReplayableRun> findReplayableRuns(const std::vector<PlannedStep>& steps,
                                              const Controls& controls);

}  // namespace fusewire
