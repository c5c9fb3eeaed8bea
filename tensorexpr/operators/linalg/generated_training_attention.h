#pragma once

// The attention of a training step, in generated code. It saves what eager does, so either pass
// may run in ATen instead. Results lie as those of the CPU's flash kernel do.

#include "tensorexpr/operators/linalg/attention_call.h"

namespace fusewire {

/// Both results of `_scaled_dot_product_flash_attention_for_cpu`.
Value attendWithStatistics(Lowering& lowering, const AttentionCall& arguments);

/// All results of `_scaled_dot_product_flash_attention_for_cpu_backward`. `statistics` has one
/// for each query.
Value flashAttentionGradients(Call& call, const AttentionCall& arguments, const Tensor& statistics);

}  // namespace fusewire
