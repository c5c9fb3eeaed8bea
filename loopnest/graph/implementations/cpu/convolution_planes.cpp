#include "loopnest/graph/implementations/cpu/convolution_planes.h"

#include <algorithm>

#include "loopnest/graph/implementations/cpu/convolution_windows.h"
#include "loopnest/graph/implementations/implementations.h"
#include "loopnest/schedulers/cpu/tiles/loop_writer.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/support/vectors.h"

namespace fusewire {
namespace {

/// Moves the channels of images next to their columns, which makes a matrix of each row of pixels.
Exprs asMatrices(Exprs items) {
  std::rotate(items.begin() + 1, items.begin() + 2, items.end() - 1);
  return items;
}

/// The inverse.
Exprs asImages(Exprs items) {
  std::rotate(items.begin() + 1, items.end() - 2, items.end() - 1);
  return items;
}

}  // namespace

bool isBestInPlanes(Expansion& expansion, const Contraction& convolution, const TensorType& type) {
  // Turning a result takes about as long as this many of its terms.
  constexpr int64_t kMaxTerms = 64;
  // With a stride, gathering a term takes as long as turning this many channels.
  constexpr int64_t kChannelsPerGatheredTerm = 4;
  const ConvParams& conv = *convolution.conv();
  const Assumptions& assume = expansion.assume();
  const int64_t lanes = lanesOf(expansion.target(), arithmeticType(type.dtype));
  if (conv.pass != Pass::Forward || conv.isTransposed || conv.groups != 1 ||
      assume.estimate(type.sizes.back()) < lanes) {
    return false;
  }
  const int64_t channels = assume.estimate(type.sizes[1]);
  const int64_t terms = assume.estimate(product(convolution.termExtents()));
  // A later convolution would want channels-last.
  const bool givesPlanes =
      !conv.isChannelsLast && expansion.isLastConvolution() && terms <= kMaxTerms;
  if (conv.stride.back() > 1) {
    return givesPlanes && terms * kChannelsPerGatheredTerm <= channels;
  }
  return givesPlanes || channels < lanes / 2;
}

OperandExpr convolveInPlanes(Expansion& expansion, const Contraction& convolution,
                             const TensorType& type) {
  const auto dense = [&](const OperandExpr& operand) {
    return expansion.copy(operand, arithmeticType(type.dtype),
                          stridesFor(expansion.assume(), operand.sizes));
  };
  const OperandExpr source = dense(paddedSource(convolution, type, /*padsBothEnds=*/true));
  const OperandExpr weights = dense(convolution.operands[ExternOp::kWeights]);
  const ConvParams& conv = *convolution.conv();
  const Exprs terms = convolution.termExtents();
  const Exprs sizes = asMatrices(type.sizes);
  const size_t rowDim = sizes.size() - 2;
  const auto factor = [&](size_t termDim, const Formula& element) {
    Exprs own = sizes;
    own[termDim] = product(terms);
    return OperandExpr::of(own, stridesFor(expansion.assume(), own), element);
  };

  const OperandExpr left = factor(rowDim + 1, [&](const Exprs& at) {
    return weights.at(joined({at[rowDim]}, splitIndex(at.back(), terms)));
  });
  const OperandExpr right = factor(rowDim, [&](const Exprs& at) {
    const Exprs term = splitIndex(at[rowDim], terms);
    Exprs element = asImages(at);
    element[1] = term.front();
    for (size_t dim = 0; dim < conv.stride.size(); ++dim) {
      Expr& position = element[kLeadingDims + dim];
      position = position * conv.stride[dim] + term[1 + dim] * conv.dilation[dim];
    }
    return source.at(element);
  });
  const Exprs planes = asMatrices(stridesFor(expansion.assume(), type.sizes));
  const OperandExpr sums = implementMatmul(expansion, {Matmul(), {left, right}},
                                           {source.dtype(), Device(), sizes, planes});
  return expansion.compute(type, [&](const Exprs& element) {
    return convolution.withBias(sums.at(asMatrices(element)), element);
  });
}

}  // namespace fusewire
