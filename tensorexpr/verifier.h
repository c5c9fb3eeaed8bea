#pragma once

#include "tensorexpr/kernel.h"

namespace fusewire {

/// Checks the structural rules of tensorexpr/stmt.h and tensorexpr/kernel.h, and throws an
/// `InternalError` that names the first one broken. The builders have checked expressions' dtypes.
void verify(const Kernel& kernel);

}  // namespace fusewire
