#include "tensorexpr/lowering/written_rows.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

constexpr const char* kNoRow = "it writes to a part of an older tensor that is no whole row";

}  // namespace

LoopBuilder::WrittenRows::WrittenRows(Lowering& lowering, const Tensor& base)
    : lowering_(&lowering),
      base_(base),
      before_(base.storage()),
      copyStage_(lowering.stages_.size()),
      copy_(laidOut(lowering, base, base.dtype(), base.strides()).storage().contents),
      order_(dimsByFallingStride(lowering.assume(), base.layout())) {
  if (takesOver()) {
    sealReadersOf(before_.contents.name);
  }
  lowering.carried_.insert(copy_.name);
  base.storage().contents = copy_;
}

void LoopBuilder::WrittenRows::write(const Tensor& row, const Tensor& value) {
  const Exprs variables = indicesOf(variablesFor(row.sizes()));
  const Expr element = row.at(variables);
  refuseUnless(isPlainLoad(element) && element->buffer.name == base_.storage().contents.name,
               kNoRow);
  const Exprs indices(element->loadIndices().begin(), element->loadIndices().end());
  if (stacks_.empty()) {
    chooseOrder(indices);
  }

  // Each dimension is either at one index, or the whole of one of the row's own.
  const auto firstWhole =
      std::ranges::find_if(order_, [&](int64_t dim) { return !indices[dim]->uniform; });
  const std::span<const int64_t> chosen(order_.begin(), firstWhole);
  const std::span<const int64_t> whole(firstWhole, order_.end());
  Exprs sizes;
  std::vector<int64_t> ownDims;
  for (const int64_t dim : whole) {
    const int64_t own = std::ranges::find(variables, indices[dim]) - variables.begin();
    refuseUnless(own < row.rank() && std::ranges::count(ownDims, own) == 0 &&
                     lowering_->assume().holds(eq(row.sizes()[own], base_.sizes()[dim])),
                 kNoRow);
    sizes.push_back(base_.sizes()[dim]);
    ownDims.push_back(own);
  }
  refuseUnless(lowering_->assume().holds(eq(row.numel(), product(sizes))), kNoRow);
  const Tensor part = lowering_->compute(
      {base_.dtype(), base_.device(), sizes, stridesFor(lowering_->assume(), sizes)},
      [&](const Exprs& at) {
        Exprs inRow(row.rank(), indexConstant(0));
        for (size_t dim = 0; dim < at.size(); ++dim) {
          inRow[ownDims[dim]] = at[dim];
        }
        return value.at(inRow);
      });

  Expr offset = indexConstant(0);
  for (const int64_t dim : chosen) {
    offset = offset + indices[dim] * copy_.strides[dim];
  }
  const int64_t width = byteSize(base_.dtype());
  stacks_.push_back(
      {part.storage().contents.name, copy_, base_.numel(), offset * width, part.numel() * width});

  patches_.push_back(lowering_->stages_.size());
  const Tensor patched = lowering_->compute(
      {base_.dtype(), base_.device(), base_.sizes(), base_.strides()}, [&](const Exprs& at) {
        Expr isInRow = boolConstant(true);
        for (const int64_t dim : chosen) {
          isInRow = isInRow & eq(at[dim], indices[dim]);
        }
        Exprs inPart;
        std::ranges::transform(whole, std::back_inserter(inPart),
                               [&](int64_t dim) { return at[dim]; });
        return select(isInRow, part.at(inPart), base_.at(at));
      });
  Lowering::replaceContents(base_, patched);
}

void LoopBuilder::WrittenRows::chooseOrder(const Exprs& indices) {
  const auto isChosen = [&](int64_t dim) { return indices[dim]->uniform; };
  if (std::ranges::is_partitioned(order_, isChosen)) {
    return;
  }
  const int64_t innermostChosen = *(std::ranges::stable_partition(order_, isChosen).begin() - 1);
  Expr stride = indexConstant(1);
  for (const int64_t dim : std::views::reverse(order_)) {
    copy_.strides[dim] = stride;
    stride = stride * base_.sizes()[dim];
  }
  // Another order costs further copies of the whole, where a turn saves only microseconds.
  constexpr int64_t kMaxRowBytes = 64 << 10;
  const Expr rowBytes = copy_.strides[innermostChosen] * byteSize(base_.dtype());
  refuseUnless(lowering_->assume().holds(le(rowBytes, kMaxRowBytes)),
               "ATen is as fast at writing large rows that are not contiguous");
}

void LoopBuilder::WrittenRows::stackInto(LoopEnd& end) {
  std::vector<Stage>& stages = lowering_->stages_;
  const std::string standIn = copy_.name;
  stages[copyStage_].buffer = copy_;
  if (takesOver()) {
    copy_ = before_.contents;
  }
  // No patch is ever stored: its readers get its formula, and so compute only what they need.
  std::unordered_map<std::string, size_t> patches;
  for (const size_t patch : patches_) {
    patches.emplace(stages[patch].buffer.name, patch);
  }
  Rewriter rewriter([&](const Expr& node) {
    const auto patch = patches.find(node->buffer.name);
    if (node->buffer.name != standIn && patch == patches.end()) {
      return node;
    }
    refuseUnless(isPlainLoad(node), "it reads a tensor under a condition while it writes its rows");
    const Exprs at(node->loadIndices().begin(), node->loadIndices().end());
    return patch == patches.end() ? load(copy_, at)
                                  : valueAt(stages[patch->second].pieces.front(), at);
  });
  for (Stage& stage : std::span(stages).subspan(copyStage_ + 1)) {
    rewriteValues(stage, rewriter);
  }
  sealReadersOf(copy_.name);
  for (StackedTensor stack : stacks_) {
    stack.whole = copy_;
    end.stacks.push_back(std::move(stack));
  }
}

void LoopBuilder::WrittenRows::giveContents() const {
  base_.storage().contents = copy_;
  if (copy_.strides != base_.strides()) {
    Lowering::replaceContents(base_, laidOut(*lowering_, base_, base_.dtype(), base_.strides()));
  }
}

bool LoopBuilder::WrittenRows::takesOver() const {
  const auto isIt = [&](const StackedTensor& stack) {
    return stack.whole.name == before_.contents.name;
  };
  return copy_.strides == before_.contents.strides &&
         std::ranges::any_of(lowering_->controls_, [&](const Control& control) {
           const auto* end = control.as<LoopEnd>();
           return end != nullptr && std::ranges::any_of(end->stacks, isIt);
         });
}

void LoopBuilder::WrittenRows::sealReadersOf(const std::string& buffer) const {
  for (const Stage& stage : lowering_->stages_) {
    if (std::ranges::count(buffersReadBy(stage), buffer) > 0) {
      lowering_->carried_.insert(stage.buffer.name);
    }
  }
}

}  // namespace fusewire
