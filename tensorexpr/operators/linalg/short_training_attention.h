#pragma once

// A GPU's flash and memory-efficient attention in a training step. With few scores, products that a
// CUDA graph replays beat ATen's kernels. These refuse all others, and any dropout.

#include "tensorexpr/operators/linalg/attention_call.h"

namespace fusewire {

/// All results of the forward operator of `kernel`.
Value attendByShortProducts(Call& call, AttentionCall arguments, AttentionKernel kernel);

/// Likewise for its backward operator.
Value gradientsByShortProducts(Call& call, AttentionCall arguments, AttentionKernel kernel);

}  // namespace fusewire
