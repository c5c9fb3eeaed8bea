#pragma once

#include "fuser/program/program.h"

namespace fusewire {

/// Checks the rules of fuser/program/program.h, and throws an `InternalError` that names the first
/// one broken and its instruction.
void verify(const Program& program);

}  // namespace fusewire
