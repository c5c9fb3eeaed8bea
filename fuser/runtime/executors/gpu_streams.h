#pragma once

#include <span>

#include "tensorexpr/ir/stage.h"

namespace fusewire {

/// Torch's, as a `CUstream`.
void* currentStream(Device gpu);

void waitForCurrentStream(Device gpu);

/// Whether this thread's work for any of `gpus` goes into a CUDA graph.
bool isCapturing(std::span<const Device> gpus);

/// Gives a new thread the context that eager's first kernel would, if a library call has been
/// moved ahead of that. cuBLAS warns on a thread with none.
void requireContext(Device gpu);

/// Frees the code of dead kernels once there is much. This thread must not be capturing.
void unloadDeadKernels(std::span<const Device> gpus);

}  // namespace fusewire
