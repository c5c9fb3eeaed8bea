#pragma once

#include <memory>

#include "cuda_codegen/cuda_backend.h"

namespace fusewire {

constexpr ComputeCapability kSimulatedCapability = {.major = 9, .minor = 0};

/// Shows without a GPU that a kernel compiles for one, and that its schedule is right.
std::unique_ptr<Backend> makeNvrtcThenInterpreter();

bool hasNvrtc();

}  // namespace fusewire
