// Scaled dot-product attention.

#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/linalg/attention_call.h"
#include "tensorexpr/operators/linalg/flex_attention.h"
#include "tensorexpr/operators/linalg/generated_training_attention.h"
#include "tensorexpr/operators/linalg/short_training_attention.h"
#include "tensorexpr/operators/linalg/training_attention.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

Value attention(Call& call) {
  const bool allowsGroups = call.flag("enable_gqa");
  AttentionCall arguments(call, allowsGroups);
  if (!arguments.isOnCpu()) {
    return arguments.lower(arguments.askForGpuKernel(allowsGroups));
  }
  const bool isFlash = call.lowering().globalState().usesFlashAttention && arguments.suitsFlash();
  return arguments.lower(isFlash ? AttentionKernel::Flash : AttentionKernel::Unfused);
}

/// The arguments of what AOTAutograd makes of attention that suits the flash kernel.
AttentionCall flashArguments(Call& call) {
  refuseUnless(!call.lowering().globalState().cpuAutocast, "autocast does not know this spelling");
  AttentionCall arguments(call, /*allowsGroups=*/true);
  refuseUnless(arguments.isOnCpu() && arguments.suitsFlash() && !arguments.hasBoolMask(),
               "the flash kernel does not take its operands");
  return arguments;
}

Value flashAttention(Call& call) {
  AttentionCall arguments = flashArguments(call);
  if (!call.resultUses().isUnused[1]) {
    return attendWithStatistics(call.lowering(), arguments);
  }
  return Value::List{arguments.lower(AttentionKernel::Flash), Value()};
}

Value flashAttentionBackward(Call& call) {
  return flashAttentionGradients(call, flashArguments(call), call.tensor("logsumexp"));
}

/// The arguments of what it makes of attention on a GPU.
AttentionCall gpuArguments(Call& call, AttentionKernel kernel) {
  refuseUnless(!call.lowering().globalState().cudaAutocast, "autocast does not know this spelling");
  AttentionCall arguments(call, kernel != AttentionKernel::MemoryEfficient, "attn_bias");
  const Tensor query = call.tensor("query");
  const bool takesFloat32 = kernel == AttentionKernel::MemoryEfficient;
  refuseUnless(
      !arguments.isOnCpu() && !arguments.hasBoolMask() &&
          (isReducedFloat(query.dtype()) || (takesFloat32 && query.dtype() == DType::Float32)),
      "the kernel does not take its operands");
  refuseUnless(kernel != AttentionKernel::Flash || !arguments.isCausal() ||
                   call.assume().match(query.sizes()[Attention::kPositions],
                                       call.tensor("key").sizes()[Attention::kPositions]),
               "its causal mask ends at the last key");
  return arguments;
}

/// The results after the first are for the gradient.
Lower gpuAttention(AttentionKernel kernel, size_t results) {
  return [=](Call& call) {
    call.ignore("return_debug_mask");
    AttentionCall arguments = gpuArguments(call, kernel);
    for (size_t position = 1; position < results; ++position) {
      if (!call.resultUses().isUnused[position]) {
        refuseUnless(kernel == AttentionKernel::Flash || call.flag("compute_log_sumexp"),
                     "a result that it does not compute is read");
        return kernel == AttentionKernel::Cudnn ? attendForTraining(call.lowering(), arguments)
                                                : attendByShortProducts(call, arguments, kernel);
      }
    }
    call.ignore("compute_log_sumexp");
    Value::List values(results);
    values.front() = arguments.lower(kernel);
    return Value(values);
  };
}

Lower gpuAttentionGradients(AttentionKernel kernel) {
  return [kernel](Call& call) {
    const AttentionCall arguments = gpuArguments(call, kernel);
    return kernel == AttentionKernel::Cudnn ? attentionGradients(call, arguments)
                                            : gradientsByShortProducts(call, arguments, kernel);
  };
}

}  // namespace

Operators attentionOperators() {
  return {
      {"aten::scaled_dot_product_attention", attention},
      {"aten::_scaled_dot_product_flash_attention_for_cpu", flashAttention},
      {"aten::_scaled_dot_product_flash_attention_for_cpu_backward", flashAttentionBackward},
      {"aten::_scaled_dot_product_flash_attention", gpuAttention(AttentionKernel::Flash, 9)},
      {"aten::_scaled_dot_product_efficient_attention",
       gpuAttention(AttentionKernel::MemoryEfficient, 4)},
      {"aten::_scaled_dot_product_cudnn_attention", gpuAttention(AttentionKernel::Cudnn, 9)},
      {"aten::_scaled_dot_product_cudnn_attention_backward",
       gpuAttentionGradients(AttentionKernel::Cudnn)},
      {"aten::_scaled_dot_product_flash_attention_backward",
       gpuAttentionGradients(AttentionKernel::Flash)},
      {"aten::_scaled_dot_product_efficient_attention_backward",
       gpuAttentionGradients(AttentionKernel::MemoryEfficient)},
      {"fusewire::flex_attention", flexAttention},
  };
}

}  // namespace fusewire
