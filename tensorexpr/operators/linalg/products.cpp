// Matrix products.

#include "tensorexpr/operators/linalg/products.h"

#include <algorithm>
#include <numeric>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/memory_format.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/view/reshapes.h"
#include "tensorexpr/operators/view/slices.h"
#include "tensorexpr/operators/view/views.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Up to this many multiplications take less time than a call of oneDNN does.
constexpr int64_t kMaxGeneratedProducts = 4096;
/// The same for a matrix times a vector. Beyond it a generated kernel is bound by memory, as oneDNN
/// is.
constexpr int64_t kMaxGeneratedVectorProducts = 1 << 17;
/// Within the limits of oneDNN and of its fast kernels.
constexpr int64_t kMaxProductRank = 6;

Tensor withRank(Tensor self, int64_t rank) {
  while (self.rank() < rank) {
    self = unsqueezed(self, 0);
  }
  return self;
}

/// Of operands of one rank.
Exprs productSizes(Assumptions& assume, const Tensor& left, const Tensor& right) {
  const int64_t last = left.rank() - 1;
  refuseUnless(assume.match(left.sizes()[last], right.sizes()[last - 1]),
               "the inner sizes do not match");
  const Expr zero = indexConstant(0);
  const Expr one = indexConstant(1);
  return broadcastSizes(
      assume, std::vector{narrowed(left, last, zero, one), narrowed(right, last - 1, zero, one)});
}

Tensor generatedProduct(Lowering& lowering, const Factors& factors, TensorType type) {
  Assumptions& assume = lowering.assume();
  const DType mathType = arithmeticType(type.dtype);
  const size_t last = type.sizes.size() - 1;
  const Expr depth = factors.source.sizes()[last];
  const auto factor = [&](const Tensor& matrix, size_t dim, Exprs indices, const Expr& inner) {
    Exprs sizes = type.sizes;
    sizes[dim] = depth;
    indices[dim] = inner;
    return cast(mathType, readBroadcast(assume, matrix, sizes, indices));
  };
  const auto terms = [&](const Exprs& kept, const Exprs& reduced) {
    return Reduction{Reducer::Sum,
                     {factor(factors.source, last, kept, reduced[0]) *
                      factor(factors.weights, last - 1, kept, reduced[0])}};
  };
  const Tensor sums = lowering.reduce({mathType, type.device, type.sizes, type.strides}, {depth},
                                      terms, FewTerms::Unroll);
  return lowering.compute(type, [&](const Exprs& indices) {
    const Expr sum = sums.at(indices);
    return factors.bias ? sum + cast(mathType, factors.bias->at({indices[last]})) : sum;
  });
}

bool liesByColumns(Assumptions& assume, const Tensor& matrices) {
  const int64_t rowDim = matrices.rank() - 2;
  return assume.estimate(matrices.strides()[rowDim]) == 1 && !matrices.sizes()[rowDim].is(1);
}

/// Whether half-precision weights have a fast kernel that widens them as it reads them. With AVX2,
/// oneDNN's needs rows of whole vectors, and dot products need a vector along the depth.
bool isWidenedAsRead(Assumptions& assume, const Factors& factors) {
  constexpr int64_t kLanes = 8;
  const Tensor& weights = factors.weights;
  if (weights.rank() != 2) {
    return false;
  }
  const bool suitsDots = liesByColumns(assume, weights) && !liesByColumns(assume, factors.source) &&
                         assume.estimate(weights.sizes()[0]) >= kLanes;
  return suitsDots || floorMod(weights.sizes()[1], kLanes).is(0);
}

/// `matrices` as a library takes them: by rows, or by columns if they lie that way already.
Tensor matrixOperand(Lowering& lowering, const Tensor& matrices, DType dtype) {
  std::vector<int64_t> order(matrices.rank());
  std::iota(order.rbegin(), order.rend(), 0);
  if (liesByColumns(lowering.assume(), matrices)) {
    std::swap(order[0], order[1]);
  }
  return laidOut(lowering, matrices, dtype, denseStrides(matrices.sizes(), order));
}

Tensor calledProduct(Lowering& lowering, const Factors& factors, const TensorType& type) {
  Assumptions& assume = lowering.assume();
  const Routine routine{.library = libraryFor(lowering, factors.source),
                        .hasBias = factors.bias.has_value()};
  const DType dtype = workingType(lowering, routine.library, factors.source);
  const DType weightsType = isWidenedAsRead(assume, factors) ? factors.weights.dtype() : dtype;
  std::vector operands = {matrixOperand(lowering, factors.source, dtype),
                          matrixOperand(lowering, factors.weights, weightsType)};
  if (factors.bias) {
    operands.push_back(laidOut(lowering, *factors.bias, dtype, {indexConstant(1)}));
  }
  const Exprs strides =
      routine.library == Library::OneDnn ? type.strides : stridesFor(assume, type.sizes);
  const Tensor result =
      lowering.callLibrary({dtype, type.device, type.sizes, strides}, routine, operands);
  return laidOut(lowering, result, type.dtype, type.strides);
}

bool isBestGenerated(Assumptions& assume, const Factors& factors, const Exprs& sizes) {
  const size_t last = sizes.size() - 1;
  const Expr& depth = factors.source.sizes()[last];
  const bool hasVector = sizes[last].is(1) || sizes[last - 1].is(1);
  const int64_t limit = hasVector ? kMaxGeneratedVectorProducts : kMaxGeneratedProducts;
  return factors.source.device().isCpu() &&
         (depth.is(1) || assume.holds(le(product(sizes) * depth, limit)));
}

/// Of operands of one rank. The result is contiguous unless there are `strides`.
Tensor productOf(Lowering& lowering, const Factors& factors, Exprs strides = {}) {
  Assumptions& assume = lowering.assume();
  const Tensor& source = factors.source;
  refuseUnless(source.rank() <= kMaxProductRank, "it has too many dimensions");
  const Exprs sizes = productSizes(assume, source, factors.weights);
  const TensorType type{source.dtype(), source.device(), sizes,
                        strides.empty() ? stridesFor(assume, sizes) : std::move(strides)};
  if (hasNoElements(assume, source.sizes()) || hasNoElements(assume, factors.weights.sizes())) {
    return lowering.compute(type, [&](const Exprs& indices) {
      return factors.bias ? factors.bias->at({indices.back()}) : constant(type.dtype, 0);
    });
  }
  return isBestGenerated(assume, factors, sizes) ? generatedProduct(lowering, factors, type)
                                                 : calledProduct(lowering, factors, type);
}

/// `sums * alpha + self * beta`, in which a `beta` of 0 ignores `self`, NaN and all.
Tensor scaledSum(Call& call, const Tensor& sums, const Tensor& self) {
  Assumptions& assume = call.assume();
  const DType mathType = arithmeticType(sums.dtype());
  const Expr alpha = cast(mathType, call.scalar("alpha"));
  const Expr beta = cast(mathType, call.scalar("beta"));
  refuseUnless(assume.holds(ne(alpha, 0)), "whether NaN survives an alpha of 0 varies");
  const double largest = std::numeric_limits<float>::max();
  refuseUnless(assume.holds(le(absolute(alpha), largest) & le(absolute(beta), largest)),
               "a factor is out of range");
  const bool addsSelf = assume.holds(ne(beta, 0));
  const Tensor addend = expanded(assume, self, sums.sizes());
  const TensorType type{sums.dtype(), sums.device(), sums.sizes(), sums.strides()};
  return call.lowering().compute(type, [&](const Exprs& indices) {
    const Expr scaled = times(cast(mathType, sums.at(indices)), alpha);
    return addsSelf ? scaled + times(cast(mathType, addend.at(indices)), beta) : scaled;
  });
}

bool isBiasFor(Assumptions& assume, const Tensor& bias, const Tensor& weights) {
  return bias.rank() == 1 && assume.holds(eq(bias.sizes()[0], weights.sizes().back()));
}

/// `mm`, `mv` and `bmm`, which broadcast nothing.
Factors exactFactors(Call& call, std::string_view left, int64_t leftRank, std::string_view right,
                     int64_t rightRank) {
  Factors factors = factorsOf(call, left, right);
  refuseUnless(factors.source.rank() == leftRank && factors.weights.rank() == rightRank,
               "an operand has the wrong rank");
  refuseUnless(
      leftRank == 2 || call.assume().match(factors.source.sizes()[0], factors.weights.sizes()[0]),
      "the batch sizes do not match");
  return factors;
}

Lower exactProduct(int64_t leftRank, std::string_view right, int64_t rightRank) {
  return [=](Call& call) {
    return matrixProduct(call.lowering(), exactFactors(call, "self", leftRank, right, rightRank));
  };
}

/// `addmm` and `baddbmm`.
Lower addedProduct(std::string_view left, std::string_view right, int64_t rank) {
  return [=](Call& call) {
    refuseUnless(!call.isInPlace(), "eager has other rules for the in-place form");
    Factors factors = exactFactors(call, left, rank, right, rank);
    const Tensor self = autocastOperand(call, "self");
    checkTypes({factors.source, factors.weights, self});
    const Expr isPlain = eq(call.scalar("alpha"), 1) & eq(call.scalar("beta"), 1);
    if (rank == 2 && isBiasFor(call.assume(), self, factors.weights) &&
        call.assume().holds(isPlain)) {
      factors.bias = self;
      return matrixProduct(call.lowering(), factors);
    }
    refuseUnless(!isReducedFloat(self.dtype()), "eager does not round the product");
    return scaledSum(call, matrixProduct(call.lowering(), factors), self);
  };
}

Value matmul(Call& call) {
  return matrixProduct(call.lowering(), factorsOf(call, "self", "other"));
}

Value linear(Call& call) {
  Factors factors = factorsOf(call, "input", "weight");
  refuseUnless(factors.weights.rank() == 2, "the weight is no matrix");
  factors.weights = transposed(factors.weights, 0, 1);
  refuseUnless(!factors.bias || isBiasFor(call.assume(), *factors.bias, factors.weights),
               "the bias does not have one element for each feature");
  return matrixProduct(call.lowering(), factors);
}

}  // namespace

Tensor matrixProduct(Lowering& lowering, const Factors& factors) {
  Factors matrices = factors;
  Tensor& left = matrices.source;
  Tensor& right = matrices.weights;
  refuseUnless(left.rank() > 0 && right.rank() > 0, "an operand has no dimension");
  if (right.rank() == 1) {
    right = unsqueezed(right, 1);
  }
  Exprs sizes;
  if (right.rank() == 2) {  // All the rows then make one matrix.
    sizes = left.sizes();
    const Expr rows = product(std::span(sizes).first(sizes.size() - 1));
    left = reshaped(lowering, left, {rows, sizes.back()});
    sizes.back() = right.sizes().back();
  } else {
    const int64_t rank = std::max(left.rank(), right.rank());
    left = withRank(left, rank);
    right = withRank(right, rank);
    sizes = productSizes(lowering.assume(), left, right);
    if (factors.source.rank() == 1) {
      sizes.erase(sizes.end() - 2);
    }
  }
  if (factors.weights.rank() == 1) {
    sizes.pop_back();
  }
  const Tensor result = viewWithSizes(lowering.assume(), productOf(lowering, matrices), sizes);
  return laidOut(lowering, result, result.dtype(), stridesFor(lowering.assume(), sizes));
}

Tensor batchedProduct(Lowering& lowering, const Tensor& left, const Tensor& right, Exprs strides) {
  return productOf(lowering, {left, right}, std::move(strides));
}

Operators productOperators() {
  return {
      {"aten::linear", linear},
      {"aten::matmul", matmul},
      {"aten::mm", exactProduct(2, "mat2", 2)},
      {"aten::mv", exactProduct(2, "vec", 1)},
      {"aten::bmm", exactProduct(3, "mat2", 3)},
      {"aten::addmm", addedProduct("mat1", "mat2", 2)},
      {"aten::baddbmm", addedProduct("batch1", "batch2", 3)},
  };
}

}  // namespace fusewire
