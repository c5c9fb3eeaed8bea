#include "tensorexpr/operators/view/views.h"

#include <algorithm>
#include <numeric>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/view/reshapes.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using Dims = std::vector<int64_t>;

Dims allDims(int64_t rank) {
  Dims dims(rank);
  std::iota(dims.begin(), dims.end(), 0);
  return dims;
}

bool includes(const Dims& dims, int64_t dim) {
  return std::ranges::find(dims, dim) != dims.end();
}

Value detach(Call& call) {
  const Tensor self = call.tensor("self");
  refuseUnless(!call.isInPlace() || self.isBase(), "a view cannot be detached in place");
  return self.detached();
}

Value permute(Call& call) {
  const Tensor self = call.tensor("self");
  const Dims dims = distinctDims(call, "dims", self.rank());
  refuseUnless(std::ssize(dims) == self.rank(), "the permutation has the wrong length");
  return permuted(self, dims);
}

Value transpose(Call& call) {
  const Tensor self = call.tensor("self");
  return transposed(self, call.dim(call.has("dim0") ? "dim0" : "axis0", self.rank()),
                    call.dim(call.has("dim1") ? "dim1" : "axis1", self.rank()));
}

Value transposeMatrix(Call& call) {
  const Tensor self = call.tensor("self");
  refuseUnless(self.rank() <= 2, "the tensor has more than two dimensions");
  return transposed(self, 0, self.rank() == 2 ? 1 : 0);
}

Value transposeMatrices(Call& call) {
  const Tensor self = call.tensor("self");
  refuseUnless(self.rank() >= 2, "the tensor has fewer than two dimensions");
  return transposed(self, self.rank() - 2, self.rank() - 1);
}

Value reverseDims(Call& call) {
  const Tensor self = call.tensor("self");
  Dims dims = allDims(self.rank());
  std::ranges::reverse(dims);
  return permuted(self, dims);
}

Value movedim(Call& call) {
  const Tensor self = call.tensor("self");
  const Dims sources = distinctDims(call, "source", self.rank());
  const Dims destinations = distinctDims(call, "destination", self.rank());
  refuseUnless(sources.size() == destinations.size(), "sources and destinations do not pair up");
  Dims dims;
  int64_t unmoved = 0;
  for (int64_t dim = 0; dim < self.rank(); ++dim) {
    const auto moved = std::ranges::find(destinations, dim);
    if (moved != destinations.end()) {
      dims.push_back(sources[moved - destinations.begin()]);
      continue;
    }
    while (includes(sources, unmoved)) {
      ++unmoved;
    }
    dims.push_back(unmoved++);
  }
  return permuted(self, dims);
}

Value squeeze(Call& call) {
  const Tensor self = call.tensor("self");
  Dims kept = allDims(self.rank());
  const Dims named = call.has("dim") ? distinctDims(call, "dim", self.rank()) : kept;
  std::erase_if(kept, [&](int64_t dim) {
    return includes(named, dim) && call.assume().holds(eq(self.sizes()[dim], 1));
  });
  return permuted(self, kept);
}

Value unsqueeze(Call& call) {
  const Tensor self = call.tensor("self");
  return unsqueezed(self, call.dim("dim", self.rank() + 1));
}

Value expand(Call& call) {
  call.ignore("implicit");
  const Exprs sizes = call.has("other") ? call.tensor("other").sizes() : call.sizes("size");
  return expanded(call.assume(), call.tensor("self"), sizes);
}

Value meshgrid(Call& call) {
  std::vector<Tensor> axes = call.tensors("tensors");
  const std::string& indexing = call.text("indexing");
  refuseUnless(!axes.empty(), "the list of tensors is empty");
  refuseUnless(indexing == "ij" || indexing == "xy", "the indexing is unknown");
  const bool swapsFirstTwo = indexing == "xy" && axes.size() > 1;
  if (swapsFirstTwo) {
    std::swap(axes[0], axes[1]);
  }
  Exprs sizes;
  for (const Tensor& axis : axes) {
    refuseUnless(axis.rank() <= 1, "a tensor has more than one dimension");
    refuseUnless(axis.dtype() == axes[0].dtype() && axis.device() == axes[0].device(),
                 "the tensors differ in dtype or device");
    sizes.push_back(axis.numel());
  }
  Value::List grids;
  for (const Tensor& axis : axes) {
    Exprs shape(axes.size(), indexConstant(1));
    shape[grids.size()] = axis.numel();
    grids.emplace_back(expanded(call.assume(), viewWithSizes(call.assume(), axis, shape), sizes));
  }
  if (swapsFirstTwo) {
    std::swap(grids[0], grids[1]);
  }
  return grids;
}

Value broadcastTensors(Call& call) {
  const std::vector<Tensor> tensors = call.tensors("tensors");
  const Exprs sizes = broadcastSizes(call.assume(), tensors);
  const auto areEqual = [&](const Expr& a, const Expr& b) { return call.assume().holds(eq(a, b)); };
  Value::List results;
  for (const Tensor& tensor : tensors) {
    const bool fits = std::ranges::equal(tensor.sizes(), sizes, areEqual);
    results.emplace_back(fits ? tensor : expanded(call.assume(), tensor, sizes));
  }
  return results;
}

/// Tensors with a lazy conjugation or negation never get as far as a lowering.
Value itself(Call& call) {
  return call.tensor("self");
}

Value transposeExactMatrix(Call& call) {
  refuseUnless(call.tensor("self").rank() == 2, "the tensor is no matrix");
  return transposeMatrix(call);
}

}  // namespace

Tensor aliasOf(const Tensor& self) {
  return self.view(self.layout(), [](const Exprs& indices) { return indices; });
}

Tensor permuted(const Tensor& self, std::span<const int64_t> dims) {
  Layout layout{.offset = self.offset()};
  for (const int64_t dim : dims) {
    layout.sizes.push_back(self.sizes()[dim]);
    layout.strides.push_back(self.strides()[dim]);
  }
  return self.view(std::move(layout),
                   [rank = self.rank(), from = Dims(dims.begin(), dims.end())](const Exprs& at) {
                     Exprs indices(rank, indexConstant(0));
                     for (size_t dim = 0; dim < from.size(); ++dim) {
                       indices[from[dim]] = at[dim];
                     }
                     return indices;
                   });
}

Tensor transposed(const Tensor& self, int64_t first, int64_t second) {
  Dims dims = allDims(self.rank());
  if (first != second) {
    std::swap(dims[first], dims[second]);
  }
  return permuted(self, dims);
}

Tensor unsqueezed(const Tensor& self, int64_t dim) {
  Layout layout = self.layout();
  const Expr one = indexConstant(1);
  const Expr stride = dim == self.rank() ? one : self.sizes()[dim] * self.strides()[dim];
  layout.sizes.insert(layout.sizes.begin() + dim, one);
  layout.strides.insert(layout.strides.begin() + dim, stride);
  return self.view(std::move(layout), [dim](Exprs indices) {
    indices.erase(indices.begin() + dim);
    return indices;
  });
}

Tensor expanded(Assumptions& assume, const Tensor& self, const Exprs& sizes) {
  const int64_t added = std::ssize(sizes) - self.rank();
  refuseUnless(added >= 0, "there are fewer sizes than dimensions");
  const Expr zero = indexConstant(0);
  Layout layout{sizes, Exprs(sizes.size(), zero), self.offset()};
  std::vector<bool> isRepeated(self.rank());
  for (int64_t dim = 0; dim < self.rank(); ++dim) {
    const Expr& own = self.sizes()[dim];
    Expr& size = layout.sizes[added + dim];
    if (assume.holds(eq(size, -1)) ||
        (own.is(1) ? assume.holds(eq(size, 1)) : assume.match(size, own))) {
      size = own;
      layout.strides[added + dim] = self.strides()[dim];
    } else {
      refuseUnless(assume.holds(eq(own, 1) & ge(size, 0)), "only a size of 1 can be expanded");
      isRepeated[dim] = true;
    }
  }
  for (int64_t dim = added - 1; dim >= 0; --dim) {
    refuseUnless(assume.holds(ge(sizes[dim], 0)), "a new dimension has a negative size");
    if (self.rank() > 0 && assume.holds(eq(sizes[dim], 1))) {
      layout.strides[dim] = layout.sizes[dim + 1] * layout.strides[dim + 1];
    }
  }
  return self.view(std::move(layout), [added, isRepeated, zero](const Exprs& at) {
    Exprs indices;
    for (size_t dim = 0; dim < isRepeated.size(); ++dim) {
      indices.push_back(isRepeated[dim] ? zero : at[added + dim]);
    }
    return indices;
  });
}

Dims distinctDims(Call& call, std::string_view name, int64_t rank) {
  const bool isList = call.get(name).is<Value::List>();
  Dims dims;
  for (const int64_t named : isList ? call.integers(name) : Dims{call.integer(name)}) {
    const int64_t dim = wrapDim(named, rank);
    refuseUnless(!includes(dims, dim), "a dimension is named twice");
    dims.push_back(dim);
  }
  return dims;
}

Operators viewOperators() {
  constexpr OperatorKind kView = OperatorKind::View;
  return {
      {"aten::alias", [](Call& call) { return aliasOf(call.tensor("self")); }, kView},
      {"aten::detach", detach, kView},
      {"aten::lift_fresh", itself, kView},
      {"aten::real", itself, kView},
      {"aten::conj", itself, kView},
      {"aten::resolve_conj", itself, kView},
      {"aten::resolve_neg", itself, kView},
      {"aten::permute", permute, kView},
      {"aten::transpose", transpose, kView},
      {"aten::swapaxes", transpose, kView},
      {"aten::swapdims", transpose, kView},
      {"aten::t", transposeMatrix, kView},
      {"aten::matrix_H", transposeExactMatrix, kView},
      {"aten::mT", transposeMatrices, kView},
      {"aten::mH", transposeMatrices, kView},
      {"aten::adjoint", transposeMatrices, kView},
      {"aten::numpy_T", reverseDims, kView},
      {"aten::movedim", movedim, kView},
      {"aten::moveaxis", movedim, kView},
      {"aten::squeeze", squeeze, kView},
      {"aten::unsqueeze", unsqueeze, kView},
      {"aten::expand", expand, kView},
      {"aten::expand_as", expand, kView},
      {"aten::broadcast_to", expand, kView},
      {"aten::broadcast_tensors", broadcastTensors, kView},
      {"aten::meshgrid", meshgrid, kView},
  };
}

}  // namespace fusewire
