// Who computes attention: a blocked kernel, which never stores the scores, or else two products
// with a softmax between them.

#include "loopnest/schedulers/gpu/attention.h"

#include <algorithm>
#include <array>

#include "loopnest/graph/implementations/cpu/tiles.h"
#include "loopnest/graph/implementations/implementations.h"
#include "tensorexpr/analysis/attention_cost.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/memory_format.h"

namespace fusewire {
namespace {

constexpr int64_t kHeads = Attention::kHeads;
constexpr int64_t kPositions = Attention::kPositions;
constexpr int64_t kFeatures = Attention::kFeatures;

/// Beyond this many scores the flash kernel measured faster, whatever the cache.
constexpr int64_t kMaxScores = 1 << 20;

/// Fewer would leave most of a CPU's lanes idle.
constexpr int64_t kMinQueriesInTiles = 8;

// On a GPU the generated kernel measured faster up to this many multiplications in all, for this
// many scores in a head, and for as many queries as a tile has.
constexpr int64_t kMaxAttentionProducts = 1'000'000'000;
constexpr int64_t kMaxGeneratedScores = 1 << 12;

class AttentionExpansion {
 public:
  AttentionExpansion(Expansion& expansion, const Attention& attention, const TensorType& type)
      : expansion_(&expansion),
        attention_(&attention),
        type_(&type),
        mathType_(arithmeticType(type.dtype)) {}

  OperandExpr run() const {
    if (isPlain() && isBestGenerated()) {
      return generated();
    }
    if (isBestInTiles()) {
      return inTiles();
    }
    return isPlain() && needsFlashKernel() ? byFlashKernel()
                                           : attendByProducts(*expansion_, *attention_, *type_);
  }

 private:
  Assumptions& assume() const { return expansion_->assume(); }
  const OperandExpr& operand(size_t position) const { return attention_->operands[position]; }
  bool isPlain() const { return attention_->result == AttentionResult::Values; }

  /// Whether eager may skip keys, whose values the two products would read.
  bool hidesBlocks() const {
    return attention_->isBlocked() && attention_->isCausal &&
           assume().holds(gt(attention_->scoreSizes().back(), Attention::kKeyBlock));
  }

  bool suitsTiles() const {
    const Expr features = operand(Attention::kQuery).sizes.back() + type_->sizes.back();
    return generatesTiles(*expansion_, product(attention_->scoreSizes()) * features);
  }

  bool needsFlashKernel() const {
    const int64_t inCache = expansion_->target().lastLevelCacheBytes / byteSize(mathType_);
    const Expr isLarge = gt(product(attention_->scoreSizes()), std::min(inCache, kMaxScores));
    return attention_->isBlocked() && (!suitsTiles() || assume().holds(isLarge) || hidesBlocks());
  }

  bool isBestGenerated() const {
    if (!expansion_->target().isGpu) {
      return false;
    }
    if (const char* reason = whyNotGpuAttention(*attention_, expansion_->target())) {
      expansion_->noteDeclined("gpu_attention", reason);
      return false;
    }
    if (type_->dtype == DType::Float32 || attention_->hasScoreFunction) {
      return true;  // cuDNN has no kernel for it, and ATen's is slower.
    }
    const Exprs sizes = attention_->scoreSizes();
    const Expr features = operand(Attention::kQuery).sizes.back() + type_->sizes.back();
    return assume().holds(le(sizes[kPositions], kMmaRows) |
                          le(sizes[kPositions] * sizes.back(), kMaxGeneratedScores) |
                          le(product(sizes) * features, kMaxAttentionProducts));
  }

  OperandExpr generated() const {
    Attention kernel = *attention_;
    const size_t arrays =
        kernel.hasScoreFunction ? Attention::kScoreFunction : kernel.operands.size();
    for (OperandExpr& each : std::span(kernel.operands).first(arrays)) {
      each = expansion_->copy(each, each.dtype(), stridesFor(assume(), each.sizes));
    }
    return expansion_->add(*type_, std::move(kernel));
  }

  bool isBestInTiles() const {
    if (!isPlain()) {
      return !expansion_->target().isGpu;
    }
    if (!suitsTiles()) {
      return false;
    }
    const Expr fillsLanes = ge(type_->sizes[kPositions], kMinQueriesInTiles);
    if (hasNativeProducts(*expansion_, type_->dtype) && needsFlashKernel()) {
      return !expansion_->target().hasMatrixUnit &&
             assume().holds(fillsLanes &
                            repaysWideningKeys(type_->sizes, operand(Attention::kKey).sizes));
    }
    return assume().holds(fillsLanes) || needsFlashKernel();
  }

  OperandExpr inTiles() const {
    constexpr std::array<int64_t, 4> kQueriesInnermost = {kPositions, kFeatures, kHeads, 0};
    Attention kernel = *attention_;
    for (size_t position = 0; position < kernel.operands.size(); ++position) {
      OperandExpr& each = kernel.operands[position];
      if (kernel.hasScoreFunction && position >= Attention::kScoreFunction) {
        break;
      }
      if (position == Attention::kMask) {
        each.value = attention_->maskAt(indicesOf(variablesFor(each.sizes)), mathType_);
        each = expansion_->copy(each, mathType_, denseStrides(each.sizes, kQueriesInnermost));
      } else {
        const DType dtype = position == Attention::kQuery ? each.dtype() : mathType_;
        each = expansion_->copy(each, dtype, stridesFor(assume(), each.sizes));
      }
    }
    TensorType type = *type_;
    if (assume().estimate(type.strides.back()) != 1) {
      type.strides = stridesFor(assume(), type.sizes);
    }
    return expansion_->add(type, std::move(kernel));
  }

  /// For a kernel that knows no groups of heads.
  OperandExpr withAllHeads(const OperandExpr& heads) const {
    Exprs sizes = heads.sizes;
    sizes[kHeads] = type_->sizes[kHeads];
    if (assume().match(sizes[kHeads], heads.sizes[kHeads])) {
      return heads;
    }
    const Expr repeats = floorDiv(sizes[kHeads], heads.sizes[kHeads]);
    return OperandExpr::of(sizes, stridesFor(assume(), sizes), [&](Exprs at) {
      at[kHeads] = floorDiv(at[kHeads], repeats);
      return heads.at(at);
    });
  }

  OperandExpr byFlashKernel() const {
    const bool usesCudnn =
        attention_->eagers == AttentionKernel::Cudnn && expansion_->options().gpu.hasCudnn;
    Extern call{
        .op = {usesCudnn ? Library::Cudnn : Library::Aten, FlashAttention{attention_->isCausal}},
        .scalars = {attention_->scale}};
    for (OperandExpr each : attention_->operands) {
      const size_t position = call.operands.size();
      const bool hasKeyHeads = position == Attention::kKey || position == Attention::kValue;
      if (hasKeyHeads && attention_->eagers == AttentionKernel::MemoryEfficient) {
        each = withAllHeads(each);
      }
      if (each.dtype() == DType::Bool) {
        each.value = attention_->maskAt(indicesOf(variablesFor(each.sizes)),
                                        type_->device.isCpu() ? mathType_ : type_->dtype);
      }
      // The result takes the layout of the query.
      const Exprs strides =
          call.operands.empty() ? type_->strides : stridesFor(assume(), each.sizes);
      call.operands.push_back(expansion_->copy(each, each.dtype(), strides));
    }
    return expansion_->add(*type_, std::move(call));
  }

  Expansion* expansion_;
  const Attention* attention_;
  const TensorType* type_;
  DType mathType_;
};

}  // namespace

OperandExpr implementAttention(Expansion& expansion, const Attention& attention,
                               const TensorType& type) {
  return AttentionExpansion(expansion, attention, type).run();
}

}  // namespace fusewire
