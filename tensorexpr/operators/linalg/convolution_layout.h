#pragma once

// What a convolution shares with its gradients: its arguments, and the sizes and layouts of its
// arrays.

#include "tensorexpr/operators/common/memory_format.h"
#include "tensorexpr/operators/linalg/library_calls.h"

namespace fusewire {

/// The batch and the channels come before the spatial dimensions.
constexpr int64_t kLeadingDims = 2;

/// The taps of weights, or the pixels of an image.
Expr areaOf(const Tensor& tensor);

/// By the call's arguments. Refuses those that are out of range.
ConvParams convParamsOf(Call& call, const Tensor& weights, bool isTransposed);

/// Refuses factors that do not fit together.
Exprs resultSizes(Assumptions& assume, const MatmulOperands& inputs, const ConvParams& conv);

/// That of eager's result. Refuses where it depends on which of its kernels eager picks.
MemoryFormat eagerFormat(Lowering& lowering, const MatmulOperands& inputs,
                         const std::optional<CudnnSwitches>& cudnn);

Exprs channelsLastStrides(const Exprs& sizes);

}  // namespace fusewire
