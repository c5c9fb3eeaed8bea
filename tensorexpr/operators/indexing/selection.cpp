#include "tensorexpr/operators/indexing/selection.h"

#include <array>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/clamped_index.h"
#include "tensorexpr/operators/view/slices.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

constexpr int64_t kWordBits = 16;
constexpr size_t kLevels = 4;  // Of halving a word down to a bit.

TensorType vectorOf(DType dtype, const Expr& length) {
  return {dtype, Device(), {length}, {indexConstant(1)}};
}

Expr shiftedRight(const Expr& value, const Expr& count) {
  return apply(Op::ShiftRight, {value, count});
}

/// At level n, each field of 2^n bits holds how many of its bits are set in `word`.
std::array<Expr, kLevels + 1> countsByField(const Expr& word) {
  constexpr std::array kLowHalves = {0x5555, 0x3333, 0x0f0f, 0x00ff};
  std::array<Expr, kLevels + 1> counts = {word};
  for (size_t level = 0; level < kLevels; ++level) {
    const Expr high = shiftedRight(counts[level], constant(DType::Int32, 1 << level));
    counts[level + 1] = (counts[level] & kLowHalves[level]) + (high & kLowHalves[level]);
  }
  return counts;
}

/// Of the set bit that has `rank` others below it.
Expr positionInWord(const Expr& word, Expr rank) {
  const std::array<Expr, kLevels + 1> counts = countsByField(word);
  Expr position = constant(DType::Int32, 0);
  for (size_t level = kLevels; level-- > 0;) {
    const int width = 1 << level;
    const Expr inLowHalf = shiftedRight(counts[level], position) & ((1 << width) - 1);
    const Expr isHigher = ge(rank, inLowHalf);
    rank = select(isHigher, rank - inLowHalf, rank);
    position = select(isHigher, position + width, position);
  }
  return position;
}

Tensor packIntoWords(Lowering& lowering, const Tensor& mask) {
  const Expr elements = mask.numel();
  const Expr words = ceilDiv(elements, kWordBits);
  const std::array parts = {
      lowering.compute(vectorOf(DType::Bool, elements),
                       [&](const Exprs& at) { return mask.at(splitIndex(at[0], mask.sizes())); }),
      lowering.compute(vectorOf(DType::Bool, indexConstant(kWordBits)),
                       [](const Exprs&) { return boolConstant(false); })};
  const Tensor flags = lowering.join(vectorOf(DType::Bool, elements + kWordBits), 0, parts);
  const auto bitAt = [&](const Exprs& word, const Exprs& bit) {
    const Expr flag = cast(DType::Int32, flags.at({word[0] * kWordBits + bit[0]}));
    return Reduction{Reducer::Sum, {apply(Op::ShiftLeft, {flag, cast(DType::Int32, bit[0])})}};
  };
  return lowering.reduce(vectorOf(DType::Int32, words), {indexConstant(kWordBits)}, bitAt,
                         FewTerms::Loop);
}

}  // namespace

Selection::Selection(Lowering& lowering, const Tensor& mask) : sizes_(mask.sizes()) {
  refuseUnless(mask.device().isCpu() && !lowering.isEnclosed() &&
                   lowering.assume().holds(ge(mask.numel(), 2) & le(mask.numel(), INT32_MAX)),
               "with a mask, the result's size depends on the data");
  const Tensor words = packIntoWords(lowering, mask);
  const Expr length = words.numel();
  const auto countAt = [&](const Exprs& word) { return countsByField(words.at(word)).back(); };
  const Tensor ends = lowering.scanOrSort(vectorOf(DType::Int32, length), 0, [&](const Exprs& at) {
    return Reduction{Reducer::Sum, {countAt(at)}};
  });
  const Expr read = lowering.read(selected(ends, 0, length - 1));
  lowering.expect(ge(read, 2));
  count_ = maxOf(read, 2);

  // Each word marks the place of its first item. An empty one is overwritten by a later word, or
  // marks one more place at the end.
  const auto startAt = [&](const Exprs& word) { return ends.at(word) - countAt(word); };
  const Tensor marks = lowering.scatter(
      vectorOf(DType::Int32, count_ + 1), [](const Exprs&) { return constant(DType::Int32, 0); },
      {length}, StoreKind::AtomicAssign,
      [&](const Exprs& word) {
        return Update{{clampedIndex(cast(DType::Int64, startAt(word)), count_ + 1)}, word[0]};
      });
  const Tensor owners =
      lowering.scanOrSort(vectorOf(DType::Int32, count_), 0,
                          [&](const Exprs& at) { return Reduction{Reducer::Max, {marks.at(at)}}; });
  positions_ = lowering.compute(vectorOf(DType::Int32, count_), [&](const Exprs& item) {
    const Exprs word = {clampedIndex(cast(DType::Int64, owners.at(item)), length)};
    const Expr rank = cast(DType::Int32, item[0]) - startAt(word);
    return owners.at(item) * kWordBits + positionInWord(words.at(word), rank);
  });
}

Exprs Selection::indicesOf(const Expr& item) const {
  return splitIndex(
      clampedIndex(cast(DType::Int64, positions_.value().at({item})), product(sizes_)), sizes_);
}

}  // namespace fusewire
