// Operators between matrices and their diagonals. `diagonal` itself is a slice.

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/autocast.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/reduction/sums.h"
#include "tensorexpr/operators/view/reshapes.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// So that no size can overflow.
constexpr int64_t kMaxOffset = int64_t{1} << 24;

/// Square matrices in two new dimensions, each with a row of `self` on one diagonal.
Tensor embedded(Lowering& lowering, const Tensor& self, const Expr& offset, int64_t rowDim,
                int64_t columnDim) {
  Assumptions& assume = lowering.assume();
  refuseUnless(self.rank() > 0, "the tensor has no dimensions");
  refuseUnless(rowDim != columnDim, "the two dimensions are the same");
  refuseUnless(assume.holds(gt(offset, -kMaxOffset) & lt(offset, kMaxOffset)),
               "the offset is huge");

  const Expr& length = self.sizes().back();
  const Expr side = length + maxOf(offset, -offset);
  const auto [outer, inner] = std::pair(std::min(rowDim, columnDim), std::max(rowDim, columnDim));
  Exprs sizes(self.sizes().begin(), self.sizes().end() - 1);
  sizes.insert(sizes.begin() + outer, side);
  sizes.insert(sizes.begin() + inner, side);

  const bool isEmpty = hasNoElements(assume, self.sizes());
  const auto element = [&](Exprs indices) {
    if (isEmpty) {
      return constant(self.dtype(), 0);
    }
    const Expr row = indices[rowDim];
    const Expr isOnDiagonal = eq(indices[columnDim] - row, offset);
    indices.erase(indices.begin() + inner);
    indices.erase(indices.begin() + outer);
    indices.push_back(minOf(maxOf(row + minOf(offset, 0), 0), length - 1));
    return select(isOnDiagonal, self.at(indices), 0);
  };
  return lowering.compute({self.dtype(), self.device(), sizes, stridesFor(assume, sizes)}, element);
}

Tensor diagonalOfMatrix(Call& call, std::string_view form, const Expr& offset) {
  const Tensor self = call.tensor("self");
  refuseUnless(self.rank() == 2, "the tensor is no matrix");
  return Composer(call.lowering())
      .call(form, {{"self", self},
                   {"offset", offset},
                   {"dim1", indexConstant(0)},
                   {"dim2", indexConstant(1)}});
}

Value diagEmbed(Call& call) {
  const Tensor self = call.tensor("self");
  return embedded(call.lowering(), self, call.size("offset"), call.dim("dim1", self.rank() + 1),
                  call.dim("dim2", self.rank() + 1));
}

Value diag(Call& call) {
  const Tensor self = call.tensor("self");
  const Expr offset = call.size("diagonal");
  return self.rank() == 1 ? embedded(call.lowering(), self, offset, 0, 1)
                          : diagonalOfMatrix(call, "diagonal_copy", offset);
}

Value diagflat(Call& call) {
  const Tensor self = call.tensor("self");
  const Tensor flat = reshaped(call.lowering(), self, {self.numel()});
  return embedded(call.lowering(), flat, call.size("offset"), 0, 1);
}

Value trace(Call& call) {
  const Tensor diagonal = diagonalOfMatrix(call, "diagonal", indexConstant(0));
  const DType dtype = diagonal.dtype();
  refuseUnless(!diagonal.device().isCpu() || (dtype != DType::Bool && !isReducedFloat(dtype)),
               "whether it takes this dtype depends on the version of PyTorch");
  return sumOf(Rows::whole(call.lowering(), diagonal), diagonal);
}

}  // namespace

Operators diagonalOperators() {
  return {
      {"aten::diag", diag},
      {"aten::diag_embed", diagEmbed},
      {"aten::diagflat", diagflat},
      {"aten::trace", widenedByCudaAutocast(trace)},
  };
}

}  // namespace fusewire
