#include "tensorexpr/operators/indexing/index_tensor.h"

#include <utility>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/clamped_index.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/view/views.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {

IndexTensor::IndexTensor(Assumptions& assume, Tensor positions, Expr size, OutOfRange outOfRange)
    : positions_(std::move(positions)), size_(std::move(size)), outOfRange_(outOfRange) {
  refuseUnless(positions_.dtype() == DType::Int32 || positions_.dtype() == DType::Int64,
               "the indices are neither int32 nor int64");
  refuseUnless(!hasNoElements(assume, {size_}) || hasNoElements(assume, positions_.sizes()),
               "it indexes an empty dimension");
}

void IndexTensor::check(Lowering& lowering) const {
  if (outOfRange_ == OutOfRange::Wraps) {
    return;
  }
  const Expr lowest = outOfRange_ == OutOfRange::CountsFromBack ? -size_ : indexConstant(0);
  lowering.check(positions_.device(), positions_.sizes(), [&](const Exprs& indices) {
    const Expr position = cast(DType::Int64, positions_.at(indices));
    return ge(position, cast(DType::Int64, lowest)) & lt(position, cast(DType::Int64, size_));
  });
}

Expr IndexTensor::at(const Exprs& indices) const {
  return toIndex(positions_.at(indices));
}

Expr IndexTensor::atBroadcast(Assumptions& assume, const Exprs& sizes, const Exprs& indices) const {
  return toIndex(readBroadcast(assume, positions_, sizes, indices));
}

Expr IndexTensor::toIndex(const Expr& element) const {
  const Expr size = cast(DType::Int64, size_);
  Expr position = cast(DType::Int64, element);
  if (outOfRange_ == OutOfRange::CountsFromBack) {
    position = select(lt(position, 0), position + size, position);
  } else if (outOfRange_ == OutOfRange::Wraps) {
    position = floorMod(position, size);
  }
  return clampedIndex(position, size_);
}

Tensor indexArgument(Call& call, std::string_view name, const Tensor& self) {
  Tensor index = call.tensor(name);
  refuseUnless(index.device() == self.device(), "the indices are on another device");
  return index;
}

Tensor atLeastOneDim(const Tensor& self) {
  return self.rank() == 0 ? unsqueezed(self, 0) : self;
}

Exprs replaced(Exprs list, int64_t position, const Expr& item) {
  list[position] = item;
  return list;
}

}  // namespace fusewire
