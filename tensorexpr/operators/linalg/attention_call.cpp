#include "tensorexpr/operators/linalg/attention_call.h"

#include <algorithm>
#include <numbers>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/inlining.h"
#include "tensorexpr/operators/common/torch_version.h"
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

/// The first of each `count` heads, if the others are copies of it.
std::optional<OperandExpr> withoutRepeatedHeads(const Lowering& lowering, const Tensor& heads,
                                                int64_t count) {
  Exprs sizes = heads.sizes();
  if (!floorMod(sizes[kHeads], count).is(0)) {
    return std::nullopt;
  }
  sizes[kHeads] = floorDiv(sizes[kHeads], count);
  const Expr copy = loopVariable("copy", indexConstant(count));
  Exprs indices = indicesOf(variablesFor(sizes));
  indices[kHeads] = indices[kHeads] * count + copy;
  const auto isCopy = [](const Stage&, const Expr& formula) { return isPlainLoad(formula); };
  const Expr value = withMapsInlined(lowering, heads.at(indices), isCopy);
  if (contains(value, copy)) {
    return std::nullopt;
  }
  return OperandExpr{sizes, stridesFor(lowering.assume(), sizes), value};
}

}  // namespace

std::vector<Tensor> attentionOperands(Call& call, bool allowsGroups) {
  Assumptions& assume = call.assume();
  const Tensor query = autocastOperand(call, "query");
  const Tensor key = autocastOperand(call, "key");
  const Tensor value = autocastOperand(call, "value");
  checkTypes({query, key, value});
  refuseEmpty(assume, {query, key, value});
  refuseUnless(query.rank() == kRank && key.rank() == kRank && value.rank() == kRank,
               "the operands do not have four dimensions");
  const auto agree = [&](const Tensor& a, const Tensor& b, int64_t dim) {
    return assume.match(a.sizes()[dim], b.sizes()[dim]);
  };
  const Expr spareHeads = floorMod(query.sizes()[kHeads], key.sizes()[kHeads]);
  refuseUnless(agree(query, key, 0) && agree(key, value, 0) && agree(key, value, kHeads) &&
                   agree(key, value, kPositions) && agree(query, key, kFeatures) &&
                   (agree(query, key, kHeads) || (allowsGroups && assume.holds(eq(spareHeads, 0)))),
               "the sizes do not match");
  return {query, key, value};
}

AttentionCall::AttentionCall(Call& call, bool allowsGroups, std::string_view maskName)
    : AttentionCall(call, attentionOperands(call, allowsGroups), maskName) {}

AttentionCall::AttentionCall(Call& call, const std::vector<Tensor>& operands,
                             std::string_view maskName)
    : lowering_(&call.lowering()),
      query_(operands[Attention::kQuery]),
      key_(operands[Attention::kKey]),
      value_(operands[Attention::kValue]),
      isCausal_(call.flag("is_causal")),
      dropout_(cast(DType::Float64, call.scalar("dropout_p"))) {
  if (call.has(maskName)) {
    mask_ = autocastOperand(call, maskName);
    const DType dtype = mask_->dtype();
    refuseUnless(
        dtype == DType::Bool || (dtype == DType::Float32 && isOnCpu()) || dtype == query_.dtype(),
        "the mask has the wrong dtype");
    refuseUnless(!isCausal_ && mask_->rank() >= 2 && mask_->device() == query_.device(),
                 "the mask is invalid");
  }
  const Expr features = cast(DType::Float64, query_.sizes()[kFeatures]);
  scale_ = call.has("scale") ? cast(DType::Float64, call.scalar("scale"))
                             : 1 / apply(Op::Sqrt, {features});
}

bool AttentionCall::suitsFlash() const {
  const auto hasDenseFeatures = [&](const Tensor& operand) {
    return assume().holds(eq(operand.strides()[kFeatures], 1));
  };
  return (!mask_ || mask_->rank() != 3) &&
         assume().holds(eq(value_.sizes()[kFeatures], query_.sizes()[kFeatures])) &&
         std::ranges::all_of(std::vector{query_, key_, value_}, hasDenseFeatures);
}

AttentionKernel AttentionCall::askForGpuKernel(bool allowsGroups) const {
  AttentionQuestion question{query_.device(), {}, isCausal_, allowsGroups};
  std::vector operands = {query_, key_, value_};
  if (mask_) {
    operands.push_back(*mask_);
  }
  // Eager's rules look at the features, at sizes of 1, and at whether the scores are square.
  const auto valueOf = [&](const Expr& number) { return assume().estimate(number); };
  for (const Tensor& operand : operands) {
    AttentionQuestion::Operand& described = question.operands.emplace_back(operand.dtype());
    std::ranges::transform(operand.sizes(), std::back_inserter(described.sizes), valueOf);
    std::ranges::transform(operand.strides(), std::back_inserter(described.strides), valueOf);
    assume().holds(eq(operand.strides().back(), 1));
  }
  assume().fix(query_.sizes()[kFeatures]);
  assume().fix(value_.sizes()[kFeatures]);
  assume().holds(eq(query_.sizes()[kPositions], 1));
  assume().holds(eq(key_.sizes()[kPositions], 1));
  if (isCausal_) {
    assume().holds(eq(query_.sizes()[kPositions], key_.sizes()[kPositions]));
  }
  const std::optional<AttentionKernel> kernel =
      lowering_->globalState().attentionKernelFor(question);
  refuseUnless(kernel.has_value(), "none of the kernels that are switched on takes it");
  return *kernel;
}

/// Models often repeat them by hand, which would copy a whole cache for each token.
void AttentionCall::dropRepeatedHeads() {
  constexpr int64_t kMaxRepeats = 128;
  const int64_t heads = assume().estimate(key_.sizes()[kHeads]);
  for (int64_t count = std::min(heads, kMaxRepeats); count > 1; --count) {
    const auto key = withoutRepeatedHeads(*lowering_, key_, count);
    const auto value = key ? withoutRepeatedHeads(*lowering_, value_, count) : std::nullopt;
    if (key && value) {
      const auto tensorOf = [&](const OperandExpr& part) {
        return lowering_->compute({part.dtype(), query_.device(), part.sizes, part.strides},
                                  [&](const Exprs& indices) { return part.at(indices); });
      };
      key_ = tensorOf(*key);
      value_ = tensorOf(*value);
      return;
    }
  }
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

void AttentionCall::hideLowestScores() {
  if (!mask_) {
    return;
  }
  const Tensor mask = compactMask(*mask_);
  const TensorType type{mask.dtype(), mask.device(), mask.sizes(),
                        stridesFor(assume(), mask.sizes())};
  mask_ = lowering_->compute(type, [&](const Exprs& at) {
    const Expr scaled = cast(DType::Float32, mask.at(at)) * std::numbers::log2e;
    return select(eq(scaled, -kInfinity), constant(mask.dtype(), -kInfinity), mask.at(at));
  });
}

/// What PyTorch 2.11 gives cuDNN for a mask of bools. A row that is all masked is then no zeros.
Tensor AttentionCall::withFiniteAddends(const Tensor& mask) const {
  constexpr double kLowestFloat16 = -65504;
  const Exprs& sizes = mask.sizes();
  return lowering_->compute(
      {query_.dtype(), mask.device(), sizes, stridesFor(assume(), sizes)}, [&](const Exprs& at) {
        return select(mask.at(at), 0, constant(query_.dtype(), kLowestFloat16));
      });
}

Exprs AttentionCall::resultStrides(AttentionKernel kernel, const Exprs& sizes) const {
  if (kernel == AttentionKernel::Unfused) {
    return stridesFor(assume(), sizes);
  }
  if (!isOnCpu()) {
    for (const Tensor& operand : {query_, value_}) {
      refuseUnless(
          assume().holds(eq(floorMod(operand.sizes()[kFeatures], kGpuFeatureAlignment), 0) &
                         eq(operand.strides()[kFeatures], 1)),
          "eager pads its features, or raises");
    }
  }
  if (kernel == AttentionKernel::MemoryEfficient) {
    return denseStrides(sizes, std::array<int64_t, kRank>{kFeatures, kHeads, kPositions, 0});
  }
  refuseUnless(assume().match(sizes[kFeatures], query_.sizes()[kFeatures]),
               "the result's strides depend on the version of PyTorch");
  return stridesLike(assume(), query_.layout());
}

std::vector<Tensor> AttentionCall::operands() const {
  std::vector all = {query_, key_, value_};
  if (mask_) {
    all.push_back(compactMask(*mask_));
  }
  return all;
}

Tensor AttentionCall::lower(AttentionKernel kernel) {
  refuseUnless(assume().holds(eq(dropout_, 0)), "it draws random numbers");
  dropRepeatedHeads();
  if (kernel == AttentionKernel::Flash && isOnCpu()) {
    dropKeysThatFlashSkips();
  }
  std::vector<Tensor> operands = this->operands();
  if (kernel == AttentionKernel::Cudnn && hasBoolMask() && !isTorchAtLeast(2, 12)) {
    operands.back() = withFiniteAddends(operands.back());
  }
  Exprs sizes = query_.sizes();
  sizes[kFeatures] = value_.sizes()[kFeatures];
  return lowering_->attend({query_.dtype(), query_.device(), sizes, resultStrides(kernel, sizes)},
                           {.scale = scale_, .isCausal = isCausal_, .eagers = kernel}, operands);
}

}  // namespace fusewire
