#pragma once

#include "tensorexpr/kernel.h"

namespace fusewire {

/// On every CUDA device.
constexpr int64_t kMaxThreadsPerBlock = 1024;

/// Checks the structural rules of tensorexpr/stmt.h and tensorexpr/kernel.h, and throws an
/// `InternalError` that names the first one broken. The builders have checked expressions' dtypes.
void verify(const Kernel& kernel);

}  // namespace fusewire
