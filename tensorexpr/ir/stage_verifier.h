#pragma once

#include <span>

#include "tensorexpr/ir/stage.h"

namespace fusewire {

/// Checks the rules of tensorexpr/ir/stage.h, and throws an `InternalError` that names the first
/// one broken and its stage. A buffer that no stage has counts as an input.
void verify(std::span<const Stage> stages);

}  // namespace fusewire
