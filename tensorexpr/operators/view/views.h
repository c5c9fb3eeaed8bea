#pragma once

// Views that reorder, add, drop or repeat dimensions. Dimensions are counted from the front.

#include <span>
#include <vector>

#include "tensorexpr/lowering/call.h"

namespace fusewire {

/// A new object with the same layout.
Tensor aliasOf(const Tensor& self);

/// Dimension `d` of the result is dimension `dims[d]` of `self`. Those left out have size 1.
Tensor permuted(const Tensor& self, std::span<const int64_t> dims);

Tensor transposed(const Tensor& self, int64_t first, int64_t second);

Tensor unsqueezed(const Tensor& self, int64_t dim);

/// `Tensor.expand`, with -1 for a size that stays.
Tensor expanded(Assumptions& assume, const Tensor& self, const Exprs& sizes);

/// An argument that names one dimension or several. Refuses one that is named twice.
std::vector<int64_t> distinctDims(Call& call, std::string_view name, int64_t rank);

}  // namespace fusewire
