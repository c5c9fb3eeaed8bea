// Attention over short sequences on the CPU: two products with a softmax between them. ATen's
// kernels take the rest, since they never store the scores.

#include <algorithm>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/linalg/products.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/reduction/softmax.h"
#include "tensorexpr/operators/view/reshapes.h"
#include "tensorexpr/operators/view/slices.h"
#include "tensorexpr/operators/view/views.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// The scores of all heads then stay in the last level of cache.
constexpr int64_t kMaxScores = 1 << 20;

/// Eager's flash kernel takes the keys in blocks of this many. With a causal mask it never reads a
/// block that lies wholly after a query, so NaN there does not reach that query's result.
constexpr int64_t kKeyBlock = 512;

// Operands are [batch, heads, positions, features].
constexpr int64_t kRank = 4;
constexpr int64_t kHeads = 1;
constexpr int64_t kPositions = 2;
constexpr int64_t kFeatures = 3;

class Attention {
 public:
  explicit Attention(Call& call);

  Tensor result() const;

 private:
  Assumptions& assume() const { return lowering_->assume(); }
  void checkSizes(bool allowsGroups) const;
  bool eagerUsesFlash() const;
  void dropKeysThatEagerSkips();
  Exprs scoreSizes() const;
  Exprs eagerStrides() const;
  Tensor inGroups(const Tensor& perHead) const;
  Tensor widened(const Tensor& operand) const;
  Tensor maskedScores() const;

  Lowering* lowering_;
  Tensor query_;
  Tensor key_;
  Tensor value_;
  std::optional<Tensor> mask_;
  bool isCausal_;
  Expr scale_;
};

Attention::Attention(Call& call)
    : lowering_(&call.lowering()),
      query_(autocastOperand(call, "query")),
      key_(autocastOperand(call, "key")),
      value_(autocastOperand(call, "value")),
      isCausal_(call.flag("is_causal")) {
  checkTypes({query_, key_, value_});
  refuseEmpty(assume(), {query_, key_, value_});
  refuseUnless(libraryFor(*lowering_, query_) == Library::OneDnn, "ATen's own kernel is faster");
  refuseUnless(assume().holds(eq(call.scalar("dropout_p"), 0)), "it draws random numbers");
  checkSizes(call.flag("enable_gqa"));
  dropKeysThatEagerSkips();
  refuseUnless(assume().holds(le(product(scoreSizes()), kMaxScores)),
               "ATen's own kernel is faster");

  if (call.has("attn_mask")) {
    mask_ = autocastOperand(call, "attn_mask");
    const DType dtype = mask_->dtype();
    refuseUnless(dtype == DType::Bool || dtype == DType::Float32 || dtype == query_.dtype(),
                 "the mask has the wrong dtype");
    refuseUnless(!isCausal_ && mask_->rank() >= 2 && mask_->device().isCpu(),
                 "the mask is invalid");
  }
  const Expr features = cast(DType::Float64, query_.sizes()[kFeatures]);
  scale_ = cast(DType::Float32,
                call.has("scale") ? call.scalar("scale") : 1 / apply(Op::Sqrt, {features}));
}

void Attention::checkSizes(bool allowsGroups) const {
  refuseUnless(query_.rank() == kRank && key_.rank() == kRank && value_.rank() == kRank,
               "the operands do not have four dimensions");
  const auto agree = [&](const Tensor& a, const Tensor& b, int64_t dim) {
    return assume().match(a.sizes()[dim], b.sizes()[dim]);
  };
  const Expr spareHeads = floorMod(query_.sizes()[kHeads], key_.sizes()[kHeads]);
  refuseUnless(agree(query_, key_, 0) && agree(key_, value_, 0) && agree(key_, value_, kHeads) &&
                   agree(key_, value_, kPositions) && agree(query_, key_, kFeatures) &&
                   (allowsGroups ? assume().holds(eq(spareHeads, 0)) : agree(query_, key_, kHeads)),
               "the sizes do not match");
}

bool Attention::eagerUsesFlash() const {
  const auto hasDenseFeatures = [&](const Tensor& operand) {
    return assume().holds(eq(operand.strides()[kFeatures], 1));
  };
  return lowering_->globalState().usesFlashAttention && (!mask_ || mask_->rank() != 3) &&
         assume().holds(eq(value_.sizes()[kFeatures], query_.sizes()[kFeatures])) &&
         std::ranges::all_of(std::vector{query_, key_, value_}, hasDenseFeatures);
}

void Attention::dropKeysThatEagerSkips() {
  if (!isCausal_ || !eagerUsesFlash() || assume().holds(le(key_.sizes()[kPositions], kKeyBlock))) {
    return;
  }
  refuseUnless(assume().holds(le(query_.sizes()[kPositions], kKeyBlock)),
               "ATen's own kernel is faster");
  key_ = narrowed(key_, kPositions, indexConstant(0), indexConstant(kKeyBlock));
  value_ = narrowed(value_, kPositions, indexConstant(0), indexConstant(kKeyBlock));
}

Exprs Attention::scoreSizes() const {
  Exprs sizes = query_.sizes();
  sizes[kFeatures] = key_.sizes()[kPositions];
  return sizes;
}

/// Eager's flash kernel lays its result out as the query is, and its other kernel contiguously.
Exprs Attention::eagerStrides() const {
  Exprs sizes = query_.sizes();
  sizes[kFeatures] = value_.sizes()[kFeatures];
  return eagerUsesFlash() ? stridesLike(assume(), query_.layout()) : stridesFor(assume(), sizes);
}

/// With one matrix for each head of the keys, in which the heads that share it follow each other.
Tensor Attention::inGroups(const Tensor& perHead) const {
  Exprs sizes = perHead.sizes();
  sizes[kPositions] = sizes[kPositions] * floorDiv(sizes[kHeads], key_.sizes()[kHeads]);
  sizes[kHeads] = key_.sizes()[kHeads];
  return sizes == perHead.sizes() ? perHead : reshaped(*lowering_, perHead, sizes);
}

/// Eager keeps the scores in float32.
Tensor Attention::widened(const Tensor& operand) const {
  return converted(*lowering_, operand, DType::Float32);
}

Tensor Attention::maskedScores() const {
  const Tensor keys = permuted(widened(key_), std::vector<int64_t>{0, 1, kFeatures, kPositions});
  const Tensor grouped = matrixProduct(*lowering_, {inGroups(widened(query_)), keys});
  const Tensor scores = viewWithSizes(assume(), grouped, scoreSizes());
  const auto mask = mask_ ? std::optional(expanded(assume(), *mask_, scoreSizes())) : std::nullopt;
  const Expr excluded = constant(DType::Float32, -kInfinity);

  const auto element = [&](const Exprs& indices) {
    Expr score = scores.at(indices) * scale_;
    if (isCausal_) {
      // The flash kernel overwrites a hidden score. The other adds to it, and so keeps a NaN.
      const Expr isVisible = le(indices[kFeatures], indices[kPositions]);
      return select(isVisible, score, eagerUsesFlash() ? excluded : score + excluded);
    }
    if (!mask) {
      return score;
    }
    const Expr entry = mask->at(indices);
    return score +
           (isFloat(entry.dtype()) ? cast(DType::Float32, entry) : select(entry, 0, excluded));
  };
  return lowering_->compute({DType::Float32, query_.device(), scores.sizes(), scores.strides()},
                            element);
}

Tensor Attention::result() const {
  const Tensor weights = softmaxOrZeros(*lowering_, maskedScores());
  const Exprs strides = eagerStrides();
  Exprs sizes = query_.sizes();
  sizes[kFeatures] = value_.sizes()[kFeatures];
  const bool isInOrder = key_.sizes()[kHeads] == sizes[kHeads] && strides.back().is(1);
  const Tensor sums = isInOrder ? batchedProduct(*lowering_, weights, widened(value_), strides)
                                : matrixProduct(*lowering_, {inGroups(weights), widened(value_)});
  const Tensor perHead = isInOrder ? sums : viewWithSizes(assume(), sums, sizes);
  return laidOut(*lowering_, perHead, query_.dtype(), strides);
}

}  // namespace

Operators attentionOperators() {
  return {
      {"aten::scaled_dot_product_attention", [](Call& call) { return Attention(call).result(); }},
  };
}

}  // namespace fusewire
