#pragma once

#include "tensorexpr/ir/kernel.h"

namespace fusewire {

/// On every CUDA device.
constexpr int64_t kMaxThreadsPerBlock = 1024;

/// Checks the structural rules of tensorexpr/ir/stmt.h and tensorexpr/ir/kernel.h, and throws an
/// `InternalError` that names the first one broken. The builders have checked expressions' dtypes.
void verify(const Kernel& kernel);

}  // namespace fusewire
