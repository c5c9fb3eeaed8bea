#include "tensorexpr/operators/linalg/nested_sequences.h"

#include <algorithm>
#include <array>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/operators/common/tensor_options.h"
#include "tensorexpr/operators/reduction/sums.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

Tensor filledAfterSequences(Lowering& lowering, const Value::Nested& nested, const Expr& filler) {
  const auto& padded = nested.padded;
  return lowering.compute(
      contiguousLike(lowering.assume(), padded, padded.dtype()), [&](const Exprs& at) {
        return select(nested.isPresent.at({at[0], at[1]}), padded.at(at), filler);
      });
}

/// The argument `mask`, of the batch `t`.
Tensor presenceArgument(Call& call) {
  const Tensor batch = call.tensor("t");
  Tensor mask = call.tensor("mask");
  const bool hasKernels =
      batch.dtype() == DType::Float32 || (isReducedFloat(batch.dtype()) && !batch.device().isCpu());
  refuseUnless(hasKernels && batch.rank() == 3 && !hasNoElements(call.assume(), batch.sizes()),
               "the batch is not sequences of vectors, or has another dtype");
  refuseUnless(mask.dtype() == DType::Bool && mask.device() == batch.device() &&
                   sizesMatch(call.assume(), mask.sizes(), {batch.sizes()[0], batch.sizes()[1]}),
               "the mask does not suit the batch");
  return mask;
}

/// Without dimensions.
Tensor countWhere(Lowering& lowering, const Tensor& like, const Formula& condition) {
  const Tensor flags =
      lowering.compute(contiguousLike(lowering.assume(), like, DType::Bool), condition);
  return sumOf(Rows::whole(lowering, flags), flags);
}

/// That no sequence has a gap, and that at least `least` positions are present. As in eager, the
/// host waits for a GPU to learn that.
void speculateOnPresence(Lowering& lowering, const Tensor& isPresent, const Expr& least) {
  const Tensor present = sumOf(Rows::whole(lowering, isPresent), isPresent);
  const Tensor gaps = countWhere(lowering, isPresent, [&](const Exprs& at) {
    return isPresent.at(at) & ~isPresent.at({at[0], maxOf(at[1] - 1, 0)});
  });
  const auto suits = [&](const Exprs&) {
    return eq(gaps.at({}), 0) & ge(present.at({}), cast(DType::Int64, least));
  };
  if (isPresent.device().isCpu()) {
    lowering.speculate({}, suits);
  } else {
    lowering.expect(lowering.read(lowering.compute({DType::Bool, isPresent.device()}, suits)));
  }
}

/// Eager spends no time on padding, and raises if there is nothing else.
Expr fewestPresent(const Tensor& batch) {
  // A layer's work on a position goes with the square of its features. This much of that takes
  // about as long as eager's overhead for a nested tensor.
  const int64_t freeWork = batch.device().isCpu() ? 1 << 21 : 1 << 28;
  const Exprs& sizes = batch.sizes();
  const Expr positions = sizes[0] * sizes[1];
  const Expr padding = floorDiv(positions, 3) + floorDiv(freeWork, sizes[2] * sizes[2]);
  return maxOf(positions - padding, 1);
}

Value isLeftAligned(Call& call) {
  speculateOnPresence(call.lowering(), presenceArgument(call), indexConstant(0));
  return boolConstant(true);
}

Value nestedFromMask(Call& call) {
  Lowering& lowering = call.lowering();
  call.ignore("mask_check");
  const Tensor mask = presenceArgument(call);
  const Tensor batch = call.tensor("t");
  speculateOnPresence(lowering, mask, fewestPresent(batch));
  // A copy, since the program may write to the mask.
  const Tensor isPresent = lowering.compute(contiguousLike(call.assume(), mask, DType::Bool),
                                            [&](const Exprs& at) { return mask.at(at); });
  return nestedOf(lowering, batch, isPresent);
}

Value toPadded(Call& call) {
  const auto& nested = call.get("self").as<Value::Nested>();
  refuseUnless(call.has("output_size") &&
                   sizesMatch(call.assume(), call.sizes("output_size"), nested.padded.sizes()),
               "the result's sizes are not those of the padded batch");
  return filledAfterSequences(
      call.lowering(), nested,
      checkedCast(call.assume(), nested.padded.dtype(), call.scalar("padding")));
}

}  // namespace

Value::Nested nestedOf(Lowering& lowering, const Tensor& padded, const Tensor& isPresent) {
  return {filledAfterSequences(lowering, {padded, isPresent}, constant(padded.dtype(), 0)),
          isPresent};
}

std::optional<Value> lowerNestedQuery(const Operator& entry, Call& call) {
  if (call.arguments().size() != 1 || !call.arguments().front().value.is<Value::Nested>()) {
    return std::nullopt;
  }
  const auto& nested = call.get(size_t{0}).as<Value::Nested>();
  if (entry.name == "prim::is_nested") {
    return boolConstant(true);
  }
  constexpr auto kAsIfPadded = std::to_array<std::string_view>(
      {"aten::dim", "aten::is_floating_point", "prim::device", "prim::dtype", "prim::is_cpu",
       "prim::is_cuda", "prim::requires_grad"});
  if (std::ranges::count(kAsIfPadded, entry.name) == 0) {
    return std::nullopt;
  }
  Call ofPadded(call.lowering(), {{"self", nested.padded}});
  return entry.lower(ofPadded);
}

Operators nestedSequenceOperators() {
  return {
      {"aten::_nested_tensor_from_mask_left_aligned", isLeftAligned},
      {"aten::_nested_tensor_from_mask", nestedFromMask},
      {"aten::to_padded_tensor", toPadded},
  };
}

}  // namespace fusewire
