#include "tensorexpr/operators/reduction/rows.h"

#include <algorithm>
#include <numeric>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/view/views.h"

namespace fusewire {
namespace {

std::vector<int64_t> namedDimsOrAll(Call& call, int64_t rank) {
  std::vector<int64_t> dims;
  if (call.has("dim")) {
    dims = distinctDims(call, "dim", rank);
  }
  return dims.empty() ? dimsBetween(0, rank) : dims;
}

}  // namespace

Rows::Rows(Lowering& lowering, Device device, Exprs sizes, const std::vector<int64_t>& dims,
           bool keepsDims)
    : lowering_(&lowering), device_(device), sizes_(std::move(sizes)), keepsDims_(keepsDims) {
  for (int64_t dim = 0; dim < std::ssize(sizes_); ++dim) {
    isReduced_.push_back(std::ranges::find(dims, dim) != dims.end());
  }
}

Rows::Rows(Lowering& lowering, const Tensor& self, const std::vector<int64_t>& dims, bool keepsDims)
    : Rows(lowering, self.device(), self.sizes(), dims, keepsDims) {}

Rows::Rows(Call& call, const Tensor& self)
    : Rows(call.lowering(), self, namedDimsOrAll(call, self.rank()), keepsDims(call)) {}

Rows Rows::whole(Lowering& lowering, const Tensor& self) {
  return {lowering, self, dimsBetween(0, self.rank()), /*keepsDims=*/false};
}

Expr Rows::length() const {
  return product(reducedOf(sizes_));
}

bool Rows::areEmpty() const {
  return hasNoElements(assume(), reducedOf(sizes_));
}

Exprs Rows::rowOf(const Exprs& element) const {
  return keptOf(element, 0);
}

Expr Rows::positionOf(const Exprs& element) const {
  return joinIndices(reducedOf(element), reducedOf(sizes_));
}

Tensor Rows::reduce(DType dtype, const RowTerms& terms) const {
  return lowering_->reduce(
      resultType(dtype), reducedOf(sizes_),
      [&](const Exprs& row, const Exprs& reduced) { return terms(elementOf(row, reduced), row); },
      few_);
}

Tensor Rows::reduce(DType dtype, Reducer reducer, const Formula& value) const {
  return reduce(dtype, [&](const Exprs& element, const Exprs& /*row*/) {
    return Reduction{reducer, {cast(dtype, value(element))}};
  });
}

Tensor Rows::compute(DType dtype, const Formula& value) const {
  return lowering_->compute(resultType(dtype), value);
}

Exprs Rows::reducedOf(const Exprs& items) const {
  Exprs reduced;
  for (size_t dim = 0; dim < items.size(); ++dim) {
    if (isReduced_[dim]) {
      reduced.push_back(items[dim]);
    }
  }
  return reduced;
}

Exprs Rows::keptOf(const Exprs& items, int64_t filler) const {
  Exprs kept;
  for (size_t dim = 0; dim < items.size(); ++dim) {
    if (!isReduced_[dim]) {
      kept.push_back(items[dim]);
    } else if (keepsDims_) {
      kept.push_back(indexConstant(filler));
    }
  }
  return kept;
}

Exprs Rows::elementOf(const Exprs& row, const Exprs& reduced) const {
  Exprs element;
  size_t nextReduced = 0;
  for (size_t dim = 0; dim < sizes_.size(); ++dim) {
    if (isReduced_[dim]) {
      element.push_back(reduced[nextReduced++]);
    } else {
      element.push_back(row[keepsDims_ ? dim : dim - nextReduced]);
    }
  }
  return element;
}

TensorType Rows::resultType(DType dtype) const {
  const Exprs sizes = keptOf(sizes_, 1);
  return {dtype, device_, sizes, stridesFor(assume(), sizes)};
}

std::vector<int64_t> dimsBetween(int64_t first, int64_t end) {
  std::vector<int64_t> dims(end - first);
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

bool keepsDims(Call& call) {
  return call.has("keepdim") && call.flag("keepdim");
}

Formula elementsAs(DType dtype, const Tensor& self) {
  return [dtype, self](const Exprs& indices) {
    return cast(arithmeticType(dtype), cast(dtype, self.at(indices)));
  };
}

Formula elementsOf(const Tensor& self) {
  return elementsAs(self.dtype(), self);
}

}  // namespace fusewire
