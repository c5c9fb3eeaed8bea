#pragma once

#include <cstdint>
#include <memory>

#include "tensorexpr/backend.h"

namespace fusewire {

/// Levels of x86-64, each a superset of the one before.
enum class VectorIsa : uint8_t {
  Sse2,    ///< Right, but not tuned.
  Avx2,    ///< With FMA and F16C.
  Avx512,  ///< F, BW, DQ and VL, and VBMI if the host has it.
};

/// The highest level that this processor and its operating system support.
VectorIsa hostIsa();

/// The size of a vector register.
int vectorBytes(VectorIsa isa);

/// The CPU back end, which compiles in this process. `isa` is at most `hostIsa()`.
std::unique_ptr<Backend> makeLlvmBackend(VectorIsa isa);

}  // namespace fusewire
