#pragma once

// What batch normalisation shares with its gradient.

#include <optional>
#include <vector>

#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/lowering/tensor.h"

namespace fusewire {

/// The first format in which `input` is contiguous, if there is one.
std::optional<MemoryFormat> contiguousFormat(Assumptions& assume, const Tensor& input);

/// The dimensions along which the elements of one channel lie.
std::vector<int64_t> dimsOfChannel(const Tensor& batch);

}  // namespace fusewire
