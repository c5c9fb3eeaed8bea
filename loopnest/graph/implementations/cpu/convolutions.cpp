// Chooses the product in register tiles that computes a convolution or its gradient.

#include <algorithm>

#include "loopnest/graph/implementations/cpu/convolution_phases.h"
#include "loopnest/graph/implementations/cpu/convolution_planes.h"
#include "loopnest/graph/implementations/cpu/convolution_products.h"
#include "loopnest/graph/implementations/cpu/convolution_windows.h"
#include "loopnest/graph/implementations/cpu/tiles.h"

namespace fusewire {
namespace {

/// For the source's gradient of a transposed convolution, which is a plain one.
Contraction asForward(const Contraction& gradient) {
  ConvParams conv = *gradient.conv();
  conv.pass = Pass::Forward;
  conv.isTransposed = false;
  return {conv, {gradient.operands[ExternOp::kSource], gradient.operands[ExternOp::kWeights]}};
}

/// Along a dimension of one pixel, with one result, all taps but one lie in the padding.
Contraction withoutPaddedTaps(Contraction convolution, const TensorType& type) {
  auto& conv = std::get<ConvParams>(convolution.form);
  if (conv.pass != Pass::Forward || conv.isTransposed) {
    return convolution;
  }
  OperandExpr& weights = convolution.operands[ExternOp::kWeights];
  for (size_t dim = 0; dim < conv.padding.size(); ++dim) {
    const size_t own = kLeadingDims + dim;
    const int64_t tap = conv.padding[dim] / conv.dilation[dim];
    if (convolution.operands[ExternOp::kSource].sizes[own].is(1) && type.sizes[own].is(1) &&
        tap > 0 && tap * conv.dilation[dim] == conv.padding[dim] &&
        gt(weights.sizes[own], tap).is(1)) {
      Exprs sizes = weights.sizes;
      sizes[own] = indexConstant(1);
      weights = OperandExpr::of(sizes, weights.strides, [&](Exprs at) {
        at[own] = indexConstant(tap);
        return weights.at(at);
      });
      conv.padding[dim] = 0;
    }
  }
  return convolution;
}

const char* whyNotInTiles(Expansion& expansion, const Contraction& convolution,
                          const TensorType& type) {
  const int64_t groups = convolution.conv()->groups;
  const bool isOfWeights = convolution.conv()->pass == Pass::WeightsGradient;
  const Expr channels = isOfWeights ? type.sizes[1] : floorDiv(type.sizes[1], groups);
  // oneDNN would leave most lanes idle on so few channels.
  const bool isNarrow = !isOfWeights && lt(type.sizes[1], kMinGroupChannels).is(1);
  if (hasNativeProducts(expansion, type.dtype) && !isNarrow) {
    return "the processor multiplies this dtype itself";
  }
  return groups > 1 && expansion.assume().holds(lt(channels, kMinGroupChannels))
             ? "its groups are narrow"
             : nullptr;
}

}  // namespace

std::optional<OperandExpr> implementConvolutionInTiles(Expansion& expansion,
                                                       const Contraction& whole,
                                                       const TensorType& type) {
  const Contraction convolution = withoutPaddedTaps(whole, type);
  if (!generatesTiles(expansion, product(type.sizes) * product(convolution.termExtents()))) {
    return std::nullopt;
  }
  if (const char* reason = whyNotInTiles(expansion, convolution, type)) {
    expansion.noteDeclined("cpu_contraction", reason);
    return std::nullopt;
  }
  const ConvParams& conv = *convolution.conv();
  if (conv.pass == Pass::WeightsGradient) {
    return weightsGradientByProducts(expansion, convolution, type);
  }
  if (isBestWindowByWindow(expansion, convolution, type)) {
    return convolveWindowByWindow(expansion, convolution, type);
  }
  if (isBestPhaseByPhase(expansion, convolution, type)) {
    return convolvePhaseByPhase(expansion, convolution, type);
  }
  if (isBestTapByTap(expansion, convolution, type)) {
    return convolveTapByTap(expansion, convolution, type);
  }
  if (isBestInPlanes(expansion, convolution, type)) {
    return convolveInPlanes(expansion, convolution, type);
  }
  if (conv.spreads() && std::ranges::max(conv.stride) > 1) {
    expansion.noteDeclined("cpu_contraction", "it spreads too many taps with a stride");
    return std::nullopt;
  }
  if (conv.spreads()) {
    return gatherWindowsFlipped(expansion, convolution, type);
  }
  const Contraction plain = conv.pass == Pass::Forward ? convolution : asForward(convolution);
  return gatherWindows(expansion, plain, type);
}

}  // namespace fusewire
