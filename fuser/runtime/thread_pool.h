#pragma once

#include "tensorexpr/backend.h"

namespace fusewire {

/// A `ParallelFor` on ATen's threads.
void runOnAtenThreads(int64_t extent, int64_t grain, ParallelTask task, void* context);

}  // namespace fusewire
