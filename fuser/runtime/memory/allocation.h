#pragma once

// Where outputs and workspaces come from.

#include <ATen/core/Tensor.h>

#include "tensorexpr/ir/stage.h"

namespace fusewire {

/// As `at::empty_strided`, without the dispatcher.
at::Tensor allocateTensor(DType dtype, Device device, c10::IntArrayRef sizes,
                          c10::IntArrayRef strides);

/// A tensor that is no view, and starts where `storage` does.
at::Tensor tensorOn(c10::Storage storage, DType dtype, c10::IntArrayRef sizes,
                    c10::IntArrayRef strides);

/// Whether each element of a tensor of these `sizes` is where `tensorOn` its storage would have it.
bool liesAs(const at::Tensor& tensor, c10::IntArrayRef sizes, c10::IntArrayRef strides);

/// Memory for temporaries, to hold until the kernels that use it have run or are queued.
///
/// On a GPU it is from torch's caching allocator. On the CPU, where fresh pages are slow, each
/// thread may keep one block of bounded size, which its next call of this function reuses.
c10::DataPtr borrowWorkspace(Device device, size_t bytes);

/// Says, while it lives, whether this thread keeps its CPU workspace from one call to the next.
class KeepsWorkspace {
 public:
  explicit KeepsWorkspace(bool keeps);
  KeepsWorkspace(const KeepsWorkspace&) = delete;
  KeepsWorkspace& operator=(const KeepsWorkspace&) = delete;
  ~KeepsWorkspace();

 private:
  bool before_;
};

}  // namespace fusewire
