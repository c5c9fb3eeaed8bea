#pragma once

#include <optional>

#include "tensorexpr/lowering/level_trial.h"

namespace fusewire {

/// Runs the operator on all elements, once in whole vectors and once one by one. Nothing if it
/// raises, or if the engine has changed.
std::optional<LevelTable> tryAllLevels(const LevelQuestion& question);

}  // namespace fusewire
