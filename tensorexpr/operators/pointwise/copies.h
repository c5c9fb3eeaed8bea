#pragma once

// Casts and copies.

#include "tensorexpr/lowering/lowering.h"
#include "tensorexpr/operators/common/memory_format.h"

namespace fusewire {

/// `Tensor.clone`.
Tensor copyOf(Lowering& lowering, const Tensor& self, MemoryFormat format);

/// `Tensor.to(dtype)`: `self` itself if it has that dtype.
Tensor converted(Lowering& lowering, const Tensor& self, DType dtype);

/// `Tensor.contiguous`: `self` itself if it is.
Tensor contiguous(Lowering& lowering, const Tensor& self,
                  MemoryFormat format = MemoryFormat::Contiguous);

}  // namespace fusewire
