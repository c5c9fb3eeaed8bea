// Who computes attention: ATen's flash kernel, which never stores the scores, or else two products
// with a softmax between them.

#include <algorithm>

#include "loopnest/graph/implementations/implementations.h"
#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"

namespace fusewire {
namespace {

constexpr int64_t kHeads = Attention::kHeads;
constexpr int64_t kPositions = Attention::kPositions;
constexpr int64_t kFeatures = Attention::kFeatures;

/// Beyond this many scores the flash kernel measured faster, whatever the cache.
constexpr int64_t kMaxScores = 1 << 20;

/// What an entry of a mask adds to its score.
Expr addendFor(const Expr& entry, DType dtype) {
  return isFloat(entry.dtype()) ? cast(dtype, entry)
                                : select(entry, 0, constant(dtype, -kInfinity));
}

Expr headsPerKeyOf(const Attention& attention) {
  const Expr& ofQuery = attention.operands[Attention::kQuery].sizes[kHeads];
  const Expr& ofKey = attention.operands[Attention::kKey].sizes[kHeads];
  return ofQuery == ofKey ? indexConstant(1) : floorDiv(ofQuery, ofKey);
}

class AttentionExpansion {
 public:
  AttentionExpansion(Expansion& expansion, const Attention& attention, const TensorType& type)
      : expansion_(&expansion),
        attention_(&attention),
        type_(&type),
        mathType_(arithmeticType(type.dtype)),
        headsPerKey_(headsPerKeyOf(attention)) {}

  OperandExpr run() const { return needsFlashKernel() ? byFlashKernel() : byProducts(); }

 private:
  Assumptions& assume() const { return expansion_->assume(); }
  const OperandExpr& operand(size_t position) const { return attention_->operands[position]; }
  bool hasMask() const { return attention_->operands.size() > Attention::kMask; }

  TensorType contiguous(const Exprs& sizes) const {
    return {mathType_, type_->device, sizes, stridesFor(assume(), sizes)};
  }

  bool needsFlashKernel() const {
    const Exprs sizes = attention_->scoreSizes();
    const int64_t inCache = expansion_->target().lastLevelCacheBytes / byteSize(mathType_);
    return attention_->isFlash &&
           (expansion_->libraryFor(type_->dtype) != Library::OneDnn ||
            assume().holds(gt(product(sizes), std::min(inCache, kMaxScores))) ||
            (attention_->isCausal && assume().holds(gt(sizes.back(), Attention::kKeyBlock))));
  }

  OperandExpr byFlashKernel() const {
    Extern call{.op = {Library::Aten, FlashAttention{attention_->isCausal}},
                .scalars = {attention_->scale}};
    for (OperandExpr each : attention_->operands) {
      if (each.dtype() == DType::Bool) {
        each.value = addendFor(each.value, mathType_);
      }
      // The result takes the layout of the query.
      const Exprs strides =
          call.operands.empty() ? type_->strides : stridesFor(assume(), each.sizes);
      call.operands.push_back(expansion_->copy(each, each.dtype(), strides));
    }
    return expansion_->add(*type_, std::move(call));
  }

  OperandExpr widened(OperandExpr array) const {
    array.value = cast(mathType_, array.value);
    return array;
  }

  /// With one matrix for each head of the keys, in which the heads that share it follow each other.
  OperandExpr inGroups(const OperandExpr& perHead) const {
    if (headsPerKey_.is(1)) {
      return perHead;
    }
    const Expr& positions = perHead.sizes[kPositions];
    Exprs sizes = perHead.sizes;
    sizes[kHeads] = operand(Attention::kKey).sizes[kHeads];
    sizes[kPositions] = positions * headsPerKey_;
    return OperandExpr::of(sizes, stridesFor(assume(), sizes), [&](Exprs indices) {
      indices[kHeads] = indices[kHeads] * headsPerKey_ + floorDiv(indices[kPositions], positions);
      indices[kPositions] = floorMod(indices[kPositions], positions);
      return perHead.at(indices);
    });
  }

  /// The inverse, for one element.
  Expr ofHead(const OperandExpr& grouped, Exprs indices) const {
    const Expr& positions = type_->sizes[kPositions];
    indices[kPositions] = floorMod(indices[kHeads], headsPerKey_) * positions + indices[kPositions];
    indices[kHeads] = floorDiv(indices[kHeads], headsPerKey_);
    return grouped.at(indices);
  }

  /// The result is contiguous unless there are `strides`.
  OperandExpr multiply(const OperandExpr& left, const OperandExpr& right,
                       const Exprs& strides = {}) const {
    Exprs sizes = left.sizes;
    sizes.back() = right.sizes.back();
    TensorType type = contiguous(sizes);
    type.strides = strides.empty() ? type.strides : strides;
    return implementMatmul(*expansion_, {Matmul(), {left, right}}, type);
  }

  OperandExpr transposedKeys() const {
    const auto swapped = [](Exprs items) {
      std::swap(items[kPositions], items[kFeatures]);
      return items;
    };
    const OperandExpr keys = widened(operand(Attention::kKey));
    return OperandExpr::of(swapped(keys.sizes), swapped(keys.strides),
                           [&](const Exprs& indices) { return keys.at(swapped(indices)); });
  }

  Expr masked(const Expr& score, Exprs indices) const {
    if (attention_->isCausal) {
      // The flash kernel overwrites a hidden score. The other adds to it, and so keeps a NaN.
      const Expr excluded = constant(mathType_, -kInfinity);
      const Expr isVisible = le(indices[kFeatures], indices[kPositions]);
      return select(isVisible, score, attention_->isFlash ? excluded : score + excluded);
    }
    if (!hasMask()) {
      return score;
    }
    const OperandExpr& mask = operand(Attention::kMask);
    for (size_t dim = 0; dim < indices.size(); ++dim) {
      indices[dim] = mask.sizes[dim].is(1) ? indexConstant(0) : indices[dim];
    }
    return score + addendFor(mask.at(indices), mathType_);
  }

  /// Along the last dimension, with zeros for a row of -infinity alone.
  OperandExpr softmax(const OperandExpr& scores) const {
    const auto rowOf = [](const Exprs& element) {
      return Exprs(element.begin(), element.end() - 1);
    };
    const auto scoreAt = [&](Exprs row, const Expr& key) {
      row.push_back(key);
      return scores.at(row);
    };
    const TensorType rows = contiguous(rowOf(scores.sizes));
    const Exprs keys = {scores.sizes.back()};
    const OperandExpr shift =
        expansion_->reduce(rows, keys, [&](const Exprs& row, const Exprs& key) {
          return Reduction{Reducer::Largest, {scoreAt(row, key[0])}};
        });
    const auto exponential = [&](const Exprs& row, const Exprs& key) {
      return Reduction{Reducer::Exponentials, {scoreAt(row, key[0]), shift.at(row)}};
    };
    const OperandExpr sum = expansion_->reduce(rows, keys, exponential);
    const OperandExpr scale = expansion_->compute(
        rows, [&](const Exprs& row) { return select(eq(sum.at(row), 0), 0, 1 / sum.at(row)); });
    return expansion_->compute(contiguous(scores.sizes), [&](const Exprs& element) {
      return exponential(rowOf(element), {element.back()}).term() * scale.at(rowOf(element));
    });
  }

  OperandExpr byProducts() const {
    const OperandExpr products =
        multiply(inGroups(widened(operand(Attention::kQuery))), transposedKeys());
    const OperandExpr scores =
        expansion_->compute(contiguous(attention_->scoreSizes()), [&](const Exprs& indices) {
          return masked(ofHead(products, indices) * cast(mathType_, attention_->scale), indices);
        });
    const bool isInOrder = headsPerKey_.is(1) && type_->strides.back().is(1);
    const OperandExpr sums =
        multiply(inGroups(softmax(scores)), widened(operand(Attention::kValue)),
                 isInOrder ? type_->strides : Exprs());
    return expansion_->compute(*type_, [&](const Exprs& indices) { return ofHead(sums, indices); });
  }

  Expansion* expansion_;
  const Attention* attention_;
  const TensorType* type_;
  DType mathType_;
  Expr headsPerKey_;
};

}  // namespace

OperandExpr implementAttention(Expansion& expansion, const Attention& attention,
                               const TensorType& type) {
  return AttentionExpansion(expansion, attention, type).run();
}

}  // namespace fusewire
