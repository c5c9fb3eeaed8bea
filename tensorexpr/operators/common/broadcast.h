#pragma once

// Where the operands of an elementwise operator meet: their sizes, strides and devices.

#include <span>

#include "tensorexpr/analysis/assumptions.h"
#include "tensorexpr/lowering/tensor.h"

namespace fusewire {

/// Whether two lists of sizes are equal, as `Assumptions::match` has it.
bool sizesMatch(Assumptions& assume, const Exprs& a, const Exprs& b);

/// Refuses sizes that do not broadcast.
Exprs broadcastSizes(Assumptions& assume, std::span<const Tensor> operands);

/// The element at `indices` of `tensor`, broadcast to `sizes`.
Expr readBroadcast(Assumptions& assume, const Tensor& tensor, const Exprs& sizes,
                   const Exprs& indices);

/// The strides that eager's `TensorIterator` gives a result of these `sizes`.
Exprs elementwiseStrides(Assumptions& assume, const Exprs& sizes, std::span<const Layout> operands);

/// Refuses operands on different devices, except for CPU scalars whose values the host knows.
Device commonDevice(std::span<const Tensor> operands);

}  // namespace fusewire
