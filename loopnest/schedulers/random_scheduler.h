#pragma once

#include <cstdint>

#include "loopnest/schedulers/scheduled_group.h"
#include "loopnest/target.h"

namespace fusewire {

/// Applies random transforms to a group's nests, passing over those that are refused. A wrong
/// result then shows a fault in a transform, in its legality check or in a back end.
ScheduledGroup scheduleRandomly(const Stmts& nests, const Target& target, uint64_t seed);

}  // namespace fusewire
