#pragma once

// What a plan can do about a branch whose condition it learns only while it runs.

#include <optional>

#include "fuser/program/program.h"

namespace fusewire {

/// Which way the condition must go if the other leads to code that no plan runs, such as a `raise`.
std::optional<bool> onlyCompiledWay(const Program& program, size_t position);

/// Whether both regions may run, with the condition choosing between their results. That is so for
/// `and` and `or`, for a `break` with the rest of its turn, and for regions that have no work.
bool mayTakeBothWays(const Program& program, size_t position);

}  // namespace fusewire
