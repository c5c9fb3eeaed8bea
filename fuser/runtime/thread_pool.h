#pragma once

#include "tensorexpr/backend.h"

namespace fusewire {

/// A `ParallelFor` on ATen's threads.
void runOnAtenThreads(int64_t extent, int64_t grain, ParallelTask task, void* context);

/// The child of a `fork` would wait for ever for OpenMP's threads, which only its parent has. A
/// kernel may use those where eager would not, so from now on they end before each `fork`, and both
/// processes start new ones.
void renewThreadsAtFork();

}  // namespace fusewire
