#include "loopnest/schedulers/common/cascade_sum.h"

#include <fmt/format.h>

#include <algorithm>

#include "loopnest/transforms/split.h"
#include "tensorexpr/ir/builders.h"

namespace fusewire {
namespace {

/// The additions that a level takes before it hands on its sum. Eager's CPU sums take as many.
constexpr int64_t kBlockSteps = 16;

/// The levels above the first. Float64 has nothing wider, so it may need two.
size_t extraLevelsFor(const Reduction& reduction, int64_t maxSteps) {
  if (!reduction.addsFloats() || maxSteps <= kBlockSteps) {
    return 0;
  }
  return reduction.dtype() == DType::Float64 && maxSteps > kBlockSteps * kBlockSteps ? 2 : 1;
}

}  // namespace

CascadeSum::CascadeSum(const RowPass& pass, Layout layout, int64_t maxSteps,
                       const std::string& name)
    : pass_(&pass), layout_(std::move(layout)) {
  for (const RowReduction& rowReduction : pass.reductions) {
    topLevel_ = std::max(topLevel_, extraLevelsFor(rowReduction.reduction, maxSteps));
  }
  for (const RowReduction& rowReduction : pass.reductions) {
    Exprs& levels = accumulators_.emplace_back();
    while (levels.size() <= (rowReduction.reduction.addsFloats() ? topLevel_ : 0)) {
      const DType dtype = levels.empty() ? rowReduction.reduction.dtype() : DType::Float64;
      buffers_.push_back(Buffer::flat(fmt::format("{}sum{}", name, buffers_.size()), dtype));
      levels.push_back(load(buffers_.back(), {layout_.slot}));
    }
  }
}

Stmt CascadeSum::run(std::vector<For> columns) const {
  Block start;
  for (size_t position = 0; position < accumulators_.size(); ++position) {
    const Expr identity = pass_->reductions[position].reduction.identity();
    start.statements.emplace_back(assign(total(position), cast(total(position).dtype(), identity)));
  }
  for (For& loop : columns) {
    loop.kind = pass_->reductions.empty() ? loop.kind : LoopKind::Serial;
  }
  Block body{pass_->perElement};
  for (size_t position = 0; position < accumulators_.size(); ++position) {
    const Reduction& reduction = pass_->reductions[position].reduction;
    const Expr& sum = accumulators_[position].front();
    body.statements.emplace_back(assign(sum, reduction.combine(sum, reduction.term())));
  }
  const Stmt loops = atDepth(Nest{columns, body}.toStmt(), columns.size() - 1,
                             [this](const Stmt& loop) { return runInBlocks(loop, topLevel_); });
  return start.statements.empty() ? loops : Block{{layout_.forEachSlot(start), loops}};
}

/// `loop` adds to the first level. What this returns adds to `level`.
Stmt CascadeSum::runInBlocks(const Stmt& loop, size_t level) const {
  if (level == 0) {
    return layout_.innermostLoop(loop);
  }
  const auto runBlock = [&](const Stmt& block) -> Stmt {
    return Block{{clear(level - 1), runInBlocks(block, level - 1), addToNextLevel(level - 1)}};
  };
  const int64_t columns = layout_.columnsPerStep * kBlockSteps * (level == 2 ? kBlockSteps : 1);
  const bool isOneBlock = le(unboundLoop(loop).variable->limit, columns).is(1);
  return isOneBlock ? runBlock(loop) : atDepth(splitClamped(loop, columns), 1, runBlock);
}

Stmt CascadeSum::clear(size_t level) const {
  Block block;
  for (const Exprs& levels : accumulators_) {
    if (levels.size() > 1) {
      block.statements.emplace_back(assign(levels[level], constant(levels[level].dtype(), 0)));
    }
  }
  return layout_.forEachSlot(block);
}

Stmt CascadeSum::addToNextLevel(size_t level) const {
  Block block;
  for (const Exprs& levels : accumulators_) {
    if (levels.size() > 1) {
      const Expr& next = levels[level + 1];
      block.statements.emplace_back(assign(next, next + cast(next.dtype(), levels[level])));
    }
  }
  return layout_.forEachSlot(block);
}

}  // namespace fusewire
