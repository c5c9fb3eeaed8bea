#pragma once

// The arguments that all spellings of scaled dot-product attention have.

#include "tensorexpr/lowering/call.h"

namespace fusewire {

/// Eager's blocked kernels for a GPU take heads whose features are a multiple of this.
constexpr int64_t kGpuFeatureAlignment = 8;

/// The query, the key and the value, after autocast. Refuses those for which eager raises.
std::vector<Tensor> attentionOperands(Call& call, bool allowsGroups);

class AttentionCall {
 public:
  /// Refuses arguments for which eager raises.
  AttentionCall(Call& call, bool allowsGroups, std::string_view maskName = "attn_mask");

  bool isOnCpu() const { return query_.device().isCpu(); }
  /// Whether eager's flash kernel for the CPU takes the operands.
  bool suitsFlash() const;
  AttentionKernel askForGpuKernel(bool allowsGroups) const;
  bool hasBoolMask() const { return mask_ && mask_->dtype() == DType::Bool; }
  /// Refuses a call with dropout.
  Tensor lower(AttentionKernel kernel);

  /// Makes -infinity of what overflows in the mask as a GPU's blocked kernels scale it.
  void hideLowestScores();

  /// The query, the key, the value and any mask, as an `Attention` has them.
  std::vector<Tensor> operands() const;
  bool isCausal() const { return isCausal_; }
  const Expr& scale() const { return scale_; }
  const Expr& dropout() const { return dropout_; }
  Exprs resultStrides(AttentionKernel kernel, const Exprs& sizes) const;

 private:
  AttentionCall(Call& call, const std::vector<Tensor>& operands, std::string_view maskName);

  Assumptions& assume() const { return lowering_->assume(); }
  void dropRepeatedHeads();
  void dropKeysThatFlashSkips();
  Tensor compactMask(const Tensor& mask) const;
  Tensor withFiniteAddends(const Tensor& mask) const;

  Lowering* lowering_;
  Tensor query_;
  Tensor key_;
  Tensor value_;
  std::optional<Tensor> mask_;
  bool isCausal_;
  Expr dropout_;
  Expr scale_;
};

}  // namespace fusewire
