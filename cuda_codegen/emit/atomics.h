#pragma once

// Atomic stores in CUDA C. An address is a pointer to the store's `memoryType`.

#include <span>
#include <string>

#include "cuda_codegen/emit/spelling.h"
#include "tensorexpr/ir/stmt.h"

namespace fusewire::cuda {

/// A statement. What the hardware has no instruction for is a loop around compare-and-swap.
std::string atomicStore(Speller& speller, const Store& store, const std::string& address,
                        const std::string& value);

/// Adds to 16 aligned bytes of `Float32`, `Float16` or `BFloat16`. Needs compute capability 9.
std::string atomicVectorAdd(DType dtype, const std::string& address,
                            std::span<const std::string> lanes);

}  // namespace fusewire::cuda
