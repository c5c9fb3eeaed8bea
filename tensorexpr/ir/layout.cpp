#include "tensorexpr/ir/layout.h"

#include <algorithm>
#include <numeric>

#include "tensorexpr/ir/builders.h"

namespace fusewire {

std::vector<int64_t> dimsByFallingStride(const Assumptions& assume, const Layout& layout) {
  std::vector<int64_t> dims(layout.sizes.size());
  std::iota(dims.begin(), dims.end(), 0);
  std::erase_if(dims, [&](int64_t dim) { return layout.sizes[dim].is(1); });
  std::ranges::stable_sort(dims, std::greater(),
                           [&](int64_t dim) { return assume.estimate(layout.strides[dim]); });
  return dims;
}

Exprs denseStrides(const Exprs& sizes, std::span<const int64_t> order) {
  Exprs strides(sizes.size());
  Expr stride = indexConstant(1);
  for (const int64_t dim : order) {
    strides[dim] = stride;
    stride = stride * sizes[dim];
  }
  return strides;
}

}  // namespace fusewire
