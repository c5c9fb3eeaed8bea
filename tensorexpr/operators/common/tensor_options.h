#pragma once

// What kind of tensor to make, from keyword arguments or from an example.

#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/lowering/call.h"

namespace fusewire {

/// The arguments `dtype` and `device`, with these defaults, as a type without sizes. Refuses pinned
/// memory, a layout other than strided, and `requires_grad`.
TensorType requestedType(Call& call, DType dtype, Device device = {});

/// The argument `memory_format`, or `otherwise` if there is none.
MemoryFormat requestedFormat(Call& call, MemoryFormat otherwise);

/// `type`, with `sizes` and the strides of `format`. Refuses a negative size.
TensorType withSizes(Assumptions& assume, TensorType type, Exprs sizes,
                     MemoryFormat format = MemoryFormat::Contiguous);

/// The type of `torch.empty_like(example, dtype=dtype, memory_format=format)`.
TensorType typeLike(Assumptions& assume, const Tensor& example, DType dtype,
                    MemoryFormat format = MemoryFormat::Preserve);

/// The type of `example.new_empty(example.shape, dtype=dtype)`.
TensorType contiguousLike(Assumptions& assume, const Tensor& example, DType dtype);

}  // namespace fusewire
