#pragma once

#include "fuser/planning/plan.h"

namespace fusewire {

/// What a host call takes and gives is in allocations, which would last for the whole plan. This
/// has those that the plan does not give made as late, and released as early, as its host calls
/// allow. It comes after the controls are planned.
void shortenLifetimesAroundHostCalls(Plan& plan);

}  // namespace fusewire
