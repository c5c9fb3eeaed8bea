#pragma once

// Casts and copies.

#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/lowering/lowering.h"

namespace fusewire {

/// `Tensor.clone`.
Tensor copyOf(Lowering& lowering, const Tensor& self, MemoryFormat format);

/// `Tensor.to(dtype)`: `self` itself if it has that dtype.
Tensor converted(Lowering& lowering, const Tensor& self, DType dtype);

/// `self`, cast to `dtype`, in a fresh tensor with these `strides`.
Tensor laidOut(Lowering& lowering, const Tensor& self, DType dtype, Exprs strides);

/// `Tensor.contiguous`: `self` itself if it is.
Tensor contiguous(Lowering& lowering, const Tensor& self,
                  MemoryFormat format = MemoryFormat::Contiguous);

}  // namespace fusewire
