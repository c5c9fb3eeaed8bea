// Scaled dot-product attention on the CPU.

#include <algorithm>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/linalg/matmul_operands.h"
#include "tensorexpr/operators/view/slices.h"
#include "tensorexpr/operators/view/views.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

constexpr int64_t kRank = 4;
constexpr int64_t kHeads = Attention::kHeads;
constexpr int64_t kPositions = Attention::kPositions;
constexpr int64_t kFeatures = Attention::kFeatures;

class AttentionCall {
 public:
  /// Refuses arguments for which eager raises.
  AttentionCall(Call& call, bool allowsGroups);

  /// Whether eager's flash kernel takes the operands.
  bool suitsFlash() const;
  bool hasBoolMask() const { return mask_ && mask_->dtype() == DType::Bool; }
  Tensor lower(bool isFlash);

 private:
  Assumptions& assume() const { return lowering_->assume(); }
  void checkSizes(bool allowsGroups) const;
  void dropKeysThatFlashSkips();
  Tensor compactMask(const Tensor& mask) const;

  Lowering* lowering_;
  Tensor query_;
  Tensor key_;
  Tensor value_;
  std::optional<Tensor> mask_;
  bool isCausal_;
  Expr scale_;
};

AttentionCall::AttentionCall(Call& call, bool allowsGroups)
    : lowering_(&call.lowering()),
      query_(autocastOperand(call, "query")),
      key_(autocastOperand(call, "key")),
      value_(autocastOperand(call, "value")),
      isCausal_(call.flag("is_causal")) {
  checkTypes({query_, key_, value_});
  refuseEmpty(assume(), {query_, key_, value_});
  refuseUnless(query_.device().isCpu(),
               "the result's strides depend on the kernel that eager picks");
  refuseUnless(assume().holds(eq(call.scalar("dropout_p"), 0)), "it draws random numbers");
  checkSizes(allowsGroups);
  if (call.has("attn_mask")) {
    mask_ = autocastOperand(call, "attn_mask");
    const DType dtype = mask_->dtype();
    refuseUnless(dtype == DType::Bool || dtype == DType::Float32 || dtype == query_.dtype(),
                 "the mask has the wrong dtype");
    refuseUnless(!isCausal_ && mask_->rank() >= 2 && mask_->device().isCpu(),
                 "the mask is invalid");
  }
  const Expr features = cast(DType::Float64, query_.sizes()[kFeatures]);
  scale_ = call.has("scale") ? cast(DType::Float64, call.scalar("scale"))
                             : 1 / apply(Op::Sqrt, {features});
}

void AttentionCall::checkSizes(bool allowsGroups) const {
  refuseUnless(query_.rank() == kRank && key_.rank() == kRank && value_.rank() == kRank,
               "the operands do not have four dimensions");
  const auto agree = [&](const Tensor& a, const Tensor& b, int64_t dim) {
    return assume().match(a.sizes()[dim], b.sizes()[dim]);
  };
  const Expr spareHeads = floorMod(query_.sizes()[kHeads], key_.sizes()[kHeads]);
  refuseUnless(
      agree(query_, key_, 0) && agree(key_, value_, 0) && agree(key_, value_, kHeads) &&
          agree(key_, value_, kPositions) && agree(query_, key_, kFeatures) &&
          (agree(query_, key_, kHeads) || (allowsGroups && assume().holds(eq(spareHeads, 0)))),
      "the sizes do not match");
}

bool AttentionCall::suitsFlash() const {
  const auto hasDenseFeatures = [&](const Tensor& operand) {
    return assume().holds(eq(operand.strides()[kFeatures], 1));
  };
  return (!mask_ || mask_->rank() != 3) &&
         assume().holds(eq(value_.sizes()[kFeatures], query_.sizes()[kFeatures])) &&
         std::ranges::all_of(std::vector{query_, key_, value_}, hasDenseFeatures);
}

void AttentionCall::dropKeysThatFlashSkips() {
  const Expr block = indexConstant(Attention::kKeyBlock);
  if (isCausal_ && assume().holds(gt(key_.sizes()[kPositions], block)) &&
      assume().holds(le(query_.sizes()[kPositions], block))) {
    key_ = narrowed(key_, kPositions, indexConstant(0), block);
    value_ = narrowed(value_, kPositions, indexConstant(0), block);
  }
}

/// With four dimensions, and a size of 1 in each along which it repeats.
Tensor AttentionCall::compactMask(const Tensor& mask) const {
  Exprs scoreSizes = query_.sizes();
  scoreSizes[kFeatures] = key_.sizes()[kPositions];
  Tensor result = expanded(assume(), mask, scoreSizes);
  for (int64_t dim = 0; dim < kRank; ++dim) {
    if (result.strides()[dim].is(0)) {
      result = narrowed(result, dim, indexConstant(0), indexConstant(1));
    }
  }
  return result;
}

Tensor AttentionCall::lower(bool isFlash) {
  if (isFlash) {
    dropKeysThatFlashSkips();
  }
  std::vector operands = {query_, key_, value_};
  if (mask_) {
    operands.push_back(compactMask(*mask_));
  }
  Exprs sizes = query_.sizes();
  sizes[kFeatures] = value_.sizes()[kFeatures];
  // Eager's flash kernel lays its result out as the query is, and its other kernel contiguously.
  Exprs strides = isFlash ? stridesLike(assume(), query_.layout()) : stridesFor(assume(), sizes);
  return lowering_->attend({query_.dtype(), query_.device(), std::move(sizes), std::move(strides)},
                           {.scale = scale_, .isCausal = isCausal_, .isFlash = isFlash}, operands);
}

Value attention(Call& call) {
  AttentionCall arguments(call, call.flag("enable_gqa"));
  return arguments.lower(call.lowering().globalState().usesFlashAttention &&
                         arguments.suitsFlash());
}

/// What AOTAutograd makes of attention that suits the flash kernel.
Value flashAttention(Call& call) {
  refuseUnless(call.resultUses().isUnused[1], "its gradient needs what only ATen's kernel saves");
  refuseUnless(!call.lowering().globalState().cpuAutocast, "autocast does not know this spelling");
  AttentionCall arguments(call, /*allowsGroups=*/true);
  refuseUnless(arguments.suitsFlash() && !arguments.hasBoolMask(),
               "the flash kernel does not take its operands");
  return Value::List{arguments.lower(/*isFlash=*/true), Value()};
}

}  // namespace

Operators attentionOperators() {
  return {
      {"aten::scaled_dot_product_attention", attention},
      {"aten::_scaled_dot_product_flash_attention_for_cpu", flashAttention},
  };
}

}  // namespace fusewire
