#include "tensorexpr/operators/nn/packed_steps.h"

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/clamped_index.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/view/slices.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// With fewer rows than this share of steps times sequences, eager's shrinking batches are faster.
constexpr int64_t kMaxPaddingFactor = 2;

Tensor runningTotals(Lowering& lowering, const Tensor& counts) {
  refuseUnless(counts.rank() == 1 && counts.dtype() == DType::Int64 && counts.device().isCpu() &&
                   !hasNoElements(lowering.assume(), counts.sizes()),
               "its batch sizes are no list of integers");
  return Composer(lowering).call("cumsum", {{"self", counts}, {"dim", indexConstant(0)}});
}

}  // namespace

PackedSteps::PackedSteps(Lowering& lowering, const Tensor& batchSizes, Expr rows, Expr batch)
    : lowering_(&lowering),
      batchSizes_(batchSizes),
      ends_(runningTotals(lowering, batchSizes)),
      rows_(std::move(rows)),
      batch_(std::move(batch)) {
  refuseUnless(lowering.assume().holds(ge(rows_ * kMaxPaddingFactor, length() * batch_)),
               "most of its sequences are far shorter than the longest");
  lowering.check(Device(), {length()}, [&](const Exprs& step) {
    const Expr count = batchSizes_.at(step);
    return gt(count, 0) & le(count, batchSizes_.at({maxOf(step.front() - 1, 0)})) &
           eq(batchSizes_.at({indexConstant(0)}), cast(DType::Int64, batch_)) &
           eq(ends_.at({length() - 1}), cast(DType::Int64, rows_));
  });
}

Expr PackedSteps::isActive(const Expr& step, const Expr& sequence) const {
  return lt(cast(DType::Int64, sequence), batchSizes_.at({step}));
}

Expr PackedSteps::rowOf(const Expr& step, const Expr& sequence) const {
  const Expr first = ends_.at({step}) - batchSizes_.at({step});
  return clampedIndex(first + cast(DType::Int64, sequence), rows_);
}

Tensor PackedSteps::stepOf(const Tensor& packed, const Expr& step) const {
  const Exprs sizes = {batch_, packed.sizes().back()};
  return lowering_->compute(
      {packed.dtype(), Device(), sizes, stridesFor(lowering_->assume(), sizes)},
      [&](const Exprs& at) { return packed.at({rowOf(step, at[0]), at[1]}); });
}

Tensor PackedSteps::whereActive(const Expr& step, const Tensor& next, const Tensor& current) const {
  return lowering_->compute(
      {next.dtype(), Device(), next.sizes(), next.strides()},
      [&](const Exprs& at) { return select(isActive(step, at[0]), next.at(at), current.at(at)); });
}

Tensor PackedSteps::pack(const Tensor& padded) const {
  // One more row takes the padding.
  const Exprs sizes = {rows_ + 1, padded.sizes().back()};
  const auto update = [&](const Exprs& at) {
    const Expr row = select(isActive(at[0], at[1]), rowOf(at[0], at[1]), rows_);
    return Update{{row, at[2]}, padded.at(at)};
  };
  const Tensor withPadding = lowering_->scatter(
      {padded.dtype(), Device(), sizes, stridesFor(lowering_->assume(), sizes)},
      [&](const Exprs&) { return constant(padded.dtype(), 0); }, padded.sizes(),
      StoreKind::AtomicAssign, update);
  return copyOf(*lowering_, narrowed(withPadding, 0, indexConstant(0), rows_),
                MemoryFormat::Contiguous);
}

}  // namespace fusewire
