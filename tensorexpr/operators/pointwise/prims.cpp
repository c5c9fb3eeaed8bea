#include <algorithm>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/view/views.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Unlike `Tensor.to`, it always copies.
Value convertElementType(Call& call) {
  const Tensor self = call.tensor("a");
  const DType dtype = call.dtype("dtype").value_or(self.dtype());
  return laidOut(call.lowering(), self, dtype, stridesLike(call.assume(), self.layout()));
}

/// Refuses `dims` that count from the back, or lie beyond `rank`.
void requireWithin(const std::vector<int64_t>& dims, int64_t rank) {
  refuseUnless(std::ranges::all_of(dims, [&](int64_t dim) { return dim >= 0 && dim < rank; }),
               "a dimension is out of range");
}

Value broadcastInDim(Call& call) {
  Tensor view = call.tensor("a");
  const Exprs sizes = call.sizes("shape");
  const std::vector<int64_t> kept = call.integers("broadcast_dimensions");
  requireWithin(kept, std::ssize(sizes));
  refuseUnless(std::ssize(kept) == view.rank() &&
                   std::ranges::adjacent_find(kept, std::greater_equal()) == kept.end(),
               "the dimensions are not the tensor's in order");
  for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
    refuseUnless(call.assume().holds(ge(sizes[dim], 0)), "a size is negative");
    if (!std::ranges::binary_search(kept, dim)) {
      view = unsqueezed(view, dim);
    }
  }
  return expanded(call.assume(), view, sizes);
}

Value iota(Call& call) {
  const Expr start = call.size("start");
  const Expr step = call.size("step");
  const Expr length = call.size("length");
  refuseUnless(isInteger(call.dtype("dtype").value_or(DType::Bool)), "it gives only integers");
  refuseUnless(!call.flag("requires_grad"), "integers have no gradient");
  return Composer(call.lowering())
      .call("arange", {{"start", start},
                       {"end", start + length * step},
                       {"step", step},
                       {"dtype", call.get("dtype")},
                       {"device", call.get("device")}});
}

Value reversed(Call& call) {
  const Tensor self = call.tensor("a");
  requireWithin(call.integers("dims"), self.rank());
  return Composer(call.lowering()).call("flip", {{"self", self}, {"dims", call.get("dims")}});
}

/// Eager rounds the product, in spite of the name.
Value productAndSum(Call& call) {
  const Composer aten(call.lowering());
  return aten("add", aten("mul", asOperand(call.get("a")), call.get("b")), call.get("c"));
}

}  // namespace

Operators primOperators() {
  return {
      {"prims::convert_element_type", convertElementType},
      {"prims::broadcast_in_dim", broadcastInDim, OperatorKind::View},
      {"prims::fma", productAndSum},
      {"prims::iota", iota},
      {"prims::rev", reversed},
  };
}

}  // namespace fusewire
