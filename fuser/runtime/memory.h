#pragma once

// Where outputs and workspaces come from.

#include <ATen/core/Tensor.h>

#include "tensorexpr/stage.h"

namespace fusewire {

/// As `at::empty_strided`, without the dispatcher.
at::Tensor allocateTensor(DType dtype, Device device, c10::IntArrayRef sizes,
                          c10::IntArrayRef strides);

/// A tensor that is no view, and starts where `storage` does.
at::Tensor tensorOn(c10::Storage storage, DType dtype, c10::IntArrayRef sizes,
                    c10::IntArrayRef strides);

/// Memory for temporaries, to hold until the kernels that use it have run or are queued.
///
/// On a GPU it is from torch's caching allocator. On the CPU, where fresh pages are slow, each
/// thread keeps one block of bounded size, which its next call of this function reuses.
c10::DataPtr borrowWorkspace(Device device, size_t bytes);

}  // namespace fusewire
