#pragma once

#include <memory>

#include "cuda_codegen/cuda_backend.h"

namespace fusewire {

/// An H100.
constexpr GpuProperties kSimulatedGpu = {.capability = {.major = 9, .minor = 0},
                                         .multiprocessors = 132,
                                         .threadsPerMultiprocessor = 2048,
                                         .sharedBytesPerBlock = 48 << 10};

/// Shows without a GPU that a kernel compiles for one, and that its schedule is right.
std::unique_ptr<Backend> makeNvrtcThenInterpreter();

bool hasNvrtc();

}  // namespace fusewire
