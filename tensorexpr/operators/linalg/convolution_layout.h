#pragma once

// What a convolution shares with its gradients: its arguments, and the sizes and layouts of its
// arrays.

#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/linalg/matmul_operands.h"

namespace fusewire {

/// By the call's arguments. Refuses those that are out of range.
ConvParams convParamsOf(Call& call, const Tensor& weights, bool isTransposed);

/// Refuses factors that do not fit together.
Exprs resultSizes(Assumptions& assume, const MatmulOperands& inputs, const ConvParams& conv);

/// Whether eager's result is channels-last. Refuses where that depends on which of its kernels
/// eager picks.
bool givesChannelsLast(Lowering& lowering, const MatmulOperands& inputs,
                       const std::optional<CudnnSwitches>& cudnn);

/// The type of eager's result, or of a gradient, with these `sizes`.
TensorType eagerTypeOf(Assumptions& assume, const Tensor& source, const Exprs& sizes,
                       const ConvParams& conv);

}  // namespace fusewire
