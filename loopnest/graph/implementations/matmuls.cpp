// Who computes a matrix product.

#include <algorithm>
#include <numeric>

#include "loopnest/graph/implementations/cpu/tiles.h"
#include "loopnest/graph/implementations/implementations.h"
#include "tensorexpr/ir/memory_format.h"

namespace fusewire {
namespace {

/// Up to this many multiplications are best a reduction, which fuses with its neighbours. A
/// symbolic count is not, since crossing this limit would cost a plan.
constexpr int64_t kMaxReducedProducts = 4096;

/// A reduction is also as fast as can be where it reads each element of both factors once.
bool isBestReduced(const Expr& depth, const TensorType& type) {
  const bool isDotProduct = product(std::span(type.sizes).last(2)).is(1);
  return type.device.isCpu() && (depth.is(1) || isDotProduct ||
                                 le(product(type.sizes) * depth, kMaxReducedProducts).is(1));
}

/// The tiles of a few rows would first store them turned, though each element is read just once.
bool isColumnOfFewSums(const Assumptions& assume, const Contraction& matmul,
                       const TensorType& type) {
  constexpr int64_t kMaxRows = 32;
  return type.device.isCpu() && type.sizes.back().is(1) &&
         le(type.sizes[type.sizes.size() - 2], kMaxRows).is(1) &&
         liesByColumns(assume, matmul.operands[ExternOp::kSource]);
}

/// cuBLAS gives each matrix of few rows one block, which then takes all its terms in turn.
bool isSmallBatchOnGpu(Expansion& expansion, const Contraction& matmul, const TensorType& type) {
  constexpr int64_t kMaxRows = 8;
  constexpr int64_t kMinDepth = 256;
  constexpr int64_t kMaxProducts = 4 << 20;
  const Expr depth = matmul.termExtents().front();
  return expansion.target().isGpu && type.sizes.size() > 2 &&
         expansion.assume().holds(le(type.sizes[type.sizes.size() - 2], kMaxRows) &
                                  ge(depth, kMinDepth) &
                                  le(product(type.sizes) * depth, kMaxProducts));
}

/// With one term, or a tiny right factor, memory bounds the product and a library's tiles lie idle.
bool isThinOnGpu(const Expansion& expansion, const Contraction& matmul, const TensorType& type) {
  constexpr int64_t kMaxSide = 8;
  const Expr depth = matmul.termExtents().front();
  return expansion.target().isGpu &&
         (depth.is(1) || le(maxOf(depth, type.sizes.back()), kMaxSide).is(1));
}

OperandExpr withBias(Expansion& expansion, const Contraction& matmul, const OperandExpr& sums,
                     const TensorType& type) {
  return expansion.compute(
      type, [&](const Exprs& element) { return matmul.withBias(sums.at(element), element); });
}

OperandExpr asReduction(Expansion& expansion, const Contraction& matmul, const TensorType& type) {
  const OperandExpr sums =
      expansion.reduce({arithmeticType(type.dtype), type.device, type.sizes, type.strides},
                       matmul.termExtents(), [&](const Exprs& element, const Exprs& term) {
                         return Reduction{Reducer::Sum, {matmul.termAt(element, term)}};
                       });
  return withBias(expansion, matmul, sums, type);
}

OperandExpr byLibrary(Expansion& expansion, const Contraction& matmul, const TensorType& type) {
  const Library library =
      hasNativeProducts(expansion, type.dtype) ? Library::OneDnn : Library::Aten;
  Extern call{.op = {library, Matmul()}};
  for (const OperandExpr& factor : std::span(matmul.operands).first(2)) {
    call.operands.push_back(matrixOperand(expansion, factor, type.dtype));
  }
  if (matmul.bias() != nullptr) {
    call.op.hasBias = true;
    call.operands.push_back(expansion.copy(*matmul.bias(), type.dtype, {indexConstant(1)}));
  }
  const Exprs strides =
      library == Library::OneDnn ? type.strides : stridesFor(expansion.assume(), type.sizes);
  const OperandExpr sums =
      expansion.add({type.dtype, type.device, type.sizes, strides}, std::move(call));
  return expansion.compute(type, [&](const Exprs& element) { return sums.at(element); });
}

}  // namespace

Exprs swapLastTwo(Exprs items) {
  std::swap(items[items.size() - 2], items.back());
  return items;
}

OperandExpr transposed(const OperandExpr& matrices) {
  return OperandExpr::of(swapLastTwo(matrices.sizes), swapLastTwo(matrices.strides),
                         [&](const Exprs& indices) { return matrices.at(swapLastTwo(indices)); });
}

bool liesByColumns(const Assumptions& assume, const OperandExpr& matrices) {
  const int64_t rowDim = matrices.rank() - 2;
  return assume.estimate(matrices.strides[rowDim]) == 1 && !matrices.sizes[rowDim].is(1);
}

OperandExpr matrixOperand(Expansion& expansion, const OperandExpr& matrices, DType dtype) {
  std::vector<int64_t> order(matrices.rank());
  std::iota(order.rbegin(), order.rend(), 0);
  if (liesByColumns(expansion.assume(), matrices)) {
    std::swap(order[0], order[1]);
  }
  return expansion.copy(matrices, dtype, denseStrides(matrices.sizes, order));
}

OperandExpr implementMatmul(Expansion& expansion, const Contraction& matmul,
                            const TensorType& type) {
  if (isThinOnGpu(expansion, matmul, type) || isSmallBatchOnGpu(expansion, matmul, type)) {
    return asReduction(expansion, matmul, type);
  }
  if (const auto result = implementMatmulOnGpu(expansion, matmul, type)) {
    return *result;
  }
  if (isBestReduced(matmul.termExtents().front(), type) ||
      isColumnOfFewSums(expansion.assume(), matmul, type)) {
    return asReduction(expansion, matmul, type);
  }
  const std::optional<OperandExpr> result = implementMatmulInTiles(expansion, matmul, type);
  return result ? *result : byLibrary(expansion, matmul, type);
}

}  // namespace fusewire
