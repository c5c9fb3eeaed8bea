// Operators that write along one dimension, at positions that a tensor holds.

#include <array>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/clamped_index.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/autocast.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/indexing/index_tensor.h"
#include "tensorexpr/operators/indexing/scattering.h"
#include "tensorexpr/operators/reduction/scans.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// `indices` are those of `atLeastOneDim(self)`.
Update updateOf(const Tensor& self, Exprs indices, Expr value) {
  indices.resize(self.rank());
  return {std::move(indices), std::move(value)};
}

/// Only the CPU may look at the positions of slices that are empty, as ATen then has the last word.
void checkPositions(Lowering& lowering, const IndexTensor& positions, const Exprs& extents) {
  if (positions.tensor().device().isCpu() || !hasNoElements(lowering.assume(), extents)) {
    positions.check(lowering);
  }
}

/// `scatter` and its kin: an update for each element of `index`.
Tensor scatterElements(Call& call, Combining combining) {
  Assumptions& assume = call.assume();
  const Tensor self = call.tensor("self");
  const Tensor target = atLeastOneDim(self);
  const int64_t dim = call.dim("dim", self.rank());
  const Tensor index = atLeastOneDim(indexArgument(call, "index", self));
  const IndexTensor positions(assume, index, target.sizes()[dim], OutOfRange::Raises);

  const auto requireCovers = [&](const Tensor& tensor, int64_t exceptDim) {
    if (hasNoElements(assume, index.sizes())) {
      return;
    }
    refuseUnless(tensor.rank() == index.rank(), "the indices have another rank");
    for (int64_t other = 0; other < index.rank(); ++other) {
      refuseUnless(
          other == exceptDim || assume.holds(le(index.sizes()[other], tensor.sizes()[other])),
          "the indices are larger than the tensor");
    }
  };
  requireCovers(target, dim);
  Formula value;
  if (call.has("value")) {
    refuseUnless(combining.kind == StoreKind::AtomicAssign || !isReducedFloat(self.dtype()),
                 "eager may not round the number first");
    const Expr number = checkedCast(assume, self.dtype(), call.scalar("value"));
    value = [number](const Exprs&) { return Expr(number); };
  } else {
    const Tensor source = atLeastOneDim(sourceArgument(call, "src", self));
    requireCovers(source, -1);
    combining.isWide = self.device().isCpu();
    value = [source](const Exprs& point) { return source.at(point); };
  }

  positions.check(call.lowering());
  const auto update = [&](const Exprs& point) {
    return updateOf(self, replaced(point, dim, positions.at(point)), value(point));
  };
  return scattered(call, stridesFor(assume, self.sizes()), {index.sizes(), update}, combining);
}

Value scatter(Call& call) {
  if (!call.has("reduce")) {
    return scatterElements(call, {});
  }
  const Tensor self = call.tensor("self");
  const bool adds = call.text("reduce") == "add";
  refuseUnless(adds || call.text("reduce") == "multiply", "the reduction is unknown");
  refuseUnless(adds || self.device().isCpu() || isFloat(self.dtype()),
               "CUDA multiplies only floats");
  return scatterElements(call, {adds ? StoreKind::AtomicAdd : StoreKind::AtomicMultiply});
}

/// `index_add` and its kin: a slice of updates for each element of `index`.
class SliceScatter {
 public:
  SliceScatter(Call& call, OutOfRange outOfRange)
      : call_(&call),
        self_(call.tensor("self")),
        dim_(call.dim("dim", self_.rank())),
        extents_(atLeastOneDim(self_).sizes()),
        positions_(call.assume(), atLeastOneDim(indexArgument(call, "index", self_)),
                   extents_[dim_], outOfRange) {
    refuseUnless(positions_.tensor().rank() == 1, "the indices are not a vector");
    extents_[dim_] = positions_.tensor().sizes().front();
  }

  const Tensor& self() const { return self_; }

  bool hasInt64Positions() const { return positions_.tensor().dtype() == DType::Int64; }

  /// Whether eager's `index_add` hands such a call to its `scatter_add`.
  bool isScatterOnCpu() const {
    return self_.device().isCpu() && self_.rank() > 1 && hasInt64Positions() &&
           (dim_ == 0 || dim_ == self_.rank() - 1);
  }

  /// The elements of the argument `source`.
  Formula source() const {
    const Tensor given = sourceArgument(*call_, "source", self_);
    const Tensor source = atLeastOneDim(given);
    refuseUnless(
        given.rank() == self_.rank() && sizesMatch(call_->assume(), source.sizes(), extents_),
        "the source has other sizes");
    return [source](const Exprs& point) { return source.at(point); };
  }

  Tensor apply(const Formula& value, Combining combining,
               MemoryFormat format = MemoryFormat::Contiguous) const {
    checkPositions(call_->lowering(), positions_, extents_);
    const auto update = [&](const Exprs& point) {
      return updateOf(self_, replaced(point, dim_, positions_.at({point[dim_]})), value(point));
    };
    return scattered(*call_, stridesLike(call_->assume(), self_.layout(), format),
                     {extents_, update}, combining);
  }

 private:
  Call* call_;
  Tensor self_;
  int64_t dim_;
  Exprs extents_;
  IndexTensor positions_;
};

Value indexAdd(Call& call) {
  const SliceScatter slices(call, OutOfRange::Raises);
  const DType dtype = slices.self().dtype();
  const Formula source = slices.source();
  const Expr alpha = call.scalar("alpha");
  if (call.assume().holds(eq(cast(DType::Float64, alpha), 1))) {
    return slices.apply(source, {.kind = StoreKind::AtomicAdd, .isWide = slices.isScatterOnCpu()});
  }
  refuseUnless(dtype != DType::Bool && !isReducedFloat(dtype), "eager may round only the sum");
  const Expr factor = checkedCast(call.assume(), dtype, alpha);
  return slices.apply([&](const Exprs& point) { return source(point) * factor; },
                      {StoreKind::AtomicAdd});
}

Value indexCopy(Call& call) {
  if (!call.isInPlace()) {
    requireAutocastPromotes(call.lowering().globalState(), call.tensor("self"));
  }
  const SliceScatter slices(call, OutOfRange::Raises);
  refuseUnless(slices.hasInt64Positions(), "the indices are not int64");
  return slices.apply(slices.source(), {});
}

Value indexFill(Call& call) {
  const SliceScatter slices(call, OutOfRange::CountsFromBack);
  refuseUnless(slices.hasInt64Positions(), "the indices are not int64");
  Expr value;
  if (call.get("value").is<Tensor>()) {
    const Tensor scalar = sourceArgument(call, "value", slices.self());
    refuseUnless(scalar.rank() == 0, "the value has dimensions");
    value = scalar.at({});
  } else {
    value = checkedCast(call.assume(), slices.self().dtype(), call.scalar("value"));
  }
  return slices.apply([&](const Exprs&) { return value; }, {}, MemoryFormat::Preserve);
}

Value indexReduce(Call& call) {
  refuseUnless(call.text("reduce") != "sum", "that is for index_add");
  const SliceScatter slices(call, OutOfRange::Raises);
  return slices.apply(slices.source(), Combining::named(call));
}

Value put(Call& call) {
  Lowering& lowering = call.lowering();
  const Tensor self = call.tensor("self");
  const Tensor index = indexArgument(call, "index", self);
  const Tensor source = sourceArgument(call, "source", self);
  refuseUnless(!lowering.globalState().isDeterministic,
               "eager may have no deterministic algorithm");
  refuseUnless(index.dtype() == DType::Int64, "the indices are not int64");
  refuseUnless(call.assume().match(source.numel(), index.numel()), "the source has another size");

  const IndexTensor positions(call.assume(), index, self.numel(), OutOfRange::CountsFromBack);
  positions.check(lowering);
  const auto update = [&](const Exprs& point) {
    return Update{splitIndex(positions.at(point), self.sizes()),
                  source.at(splitIndex(joinIndices(point, index.sizes()), source.sizes()))};
  };
  const StoreKind kind = call.flag("accumulate") ? StoreKind::AtomicAdd : StoreKind::AtomicAssign;
  return scattered(call, stridesLike(call.assume(), self.layout()), {index.sizes(), update},
                   {kind});
}

/// A gather, really: each element of the mask counts the true ones before it.
Value maskedScatter(Call& call) {
  Lowering& lowering = call.lowering();
  Assumptions& assume = call.assume();
  const Tensor self = call.tensor("self");
  const Tensor mask = indexArgument(call, "mask", self);
  const Tensor source = sourceArgument(call, "source", self);
  refuseUnless(mask.dtype() == DType::Bool, "the mask is not bool");
  refuseUnless(!hasNoElements(assume, source.sizes()), "the source is empty");
  const Exprs sizes = broadcastSizes(assume, std::array{self, mask});
  refuseUnless(assume.holds(lt(product(sizes), INT32_MAX)), "it is too large");

  const TensorType flat{DType::Int32, self.device(), {product(sizes)}, {indexConstant(1)}};
  const Tensor counts = scanOf(lowering, flat, 0, Reducer::Sum, [&](const Exprs& position) {
    return readBroadcast(assume, mask, sizes, splitIndex(position.front(), sizes));
  });
  const auto countAt = [&](const Exprs& indices) {
    return cast(DType::Int64, counts.at({joinIndices(indices, sizes)}));
  };
  lowering.check(self.device(), sizes, [&](const Exprs& indices) {
    return le(countAt(indices), cast(DType::Int64, source.numel()));
  });
  const TensorType type{self.dtype(), self.device(), sizes, stridesFor(assume, sizes)};
  return lowering.compute(type, [&](const Exprs& indices) {
    const Expr position = clampedIndex(countAt(indices) - 1, source.numel());
    return select(readBroadcast(assume, mask, sizes, indices),
                  source.at(splitIndex(position, source.sizes())),
                  readBroadcast(assume, self, sizes, indices));
  });
}

}  // namespace

Operators scatterOperators() {
  return {
      {"aten::index_add", indexAdd},
      {"aten::index_copy", indexCopy},
      {"aten::index_fill", indexFill},
      {"aten::index_reduce", indexReduce},
      {"aten::masked_scatter", maskedScatter},
      {"aten::put", put},
      {"aten::scatter", scatter},
      {"aten::scatter_add",
       [](Call& call) { return scatterElements(call, {StoreKind::AtomicAdd}); }},
      {"aten::scatter_reduce",
       [](Call& call) { return scatterElements(call, Combining::named(call)); }},
  };
}

}  // namespace fusewire
