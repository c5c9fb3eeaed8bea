#pragma once

#include <cstddef>

namespace fusewire {

/// Throws an `InternalError` unless the process could map as much as a large kernel takes to
/// compile, and `extraBytes` more. Compilers ask first, since LLVM, NVRTC and the C library may
/// abort when an allocation fails.
void requireMemoryToCompile(size_t extraBytes = 0);

}  // namespace fusewire
