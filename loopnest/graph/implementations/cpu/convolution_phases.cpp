#include "loopnest/graph/implementations/cpu/convolution_phases.h"

#include <algorithm>

#include "loopnest/graph/implementations/convolution_sums.h"
#include "loopnest/graph/implementations/cpu/convolution_windows.h"

namespace fusewire {
namespace {

/// The results whose padded positions leave these `remainders` by the stride, in the arithmetic
/// type. Only every so many taps reach them, and those spread with a stride of 1.
OperandExpr convolveOnePhase(Expansion& expansion, const Contraction& spreading,
                             const Exprs& remainders, TensorType type) {
  const ConvParams& conv = *spreading.conv();
  const OperandExpr& weights = spreading.operands[ExternOp::kWeights];
  ConvParams own = conv;
  Exprs tapSizes = weights.sizes;
  for (size_t dim = 0; dim < remainders.size(); ++dim) {
    Expr& taps = tapSizes[kLeadingDims + dim];
    const Expr mostTaps = ceilDiv(taps, conv.stride[dim]);
    taps = ceilDiv(taps - remainders[dim], conv.stride[dim]);
    // With fewer taps it starts earlier, so that all phases read one padded source.
    own.padding[dim] = (taps - mostTaps).integer().value();
    own.stride[dim] = 1;
    Expr& size = type.sizes[kLeadingDims + dim];
    size = ceilDiv(size + conv.padding[dim], conv.stride[dim]) - own.padding[dim];
  }
  type.dtype = arithmeticType(type.dtype);
  type.strides = channelsLastStrides(type.sizes);
  const OperandExpr taps = OperandExpr::of(tapSizes, weights.strides, [&](Exprs at) {
    for (size_t dim = 0; dim < remainders.size(); ++dim) {
      at[kLeadingDims + dim] = remainders[dim] + at[kLeadingDims + dim] * conv.stride[dim];
    }
    return weights.at(at);
  });
  const OperandExpr sums =
      gatherWindowsFlipped(expansion, {own, {spreading.operands[ExternOp::kSource], taps}}, type);
  return OperandExpr::of(sums.sizes, sums.strides, [&](Exprs at) {
    for (size_t dim = 0; dim < remainders.size(); ++dim) {
      at[kLeadingDims + dim] = at[kLeadingDims + dim] - own.padding[dim];
    }
    return sums.at(at);
  });
}

}  // namespace

bool isBestPhaseByPhase(Expansion& expansion, const Contraction& convolution,
                        const TensorType& type) {
  constexpr int64_t kMaxPhases = 9;
  constexpr int64_t kMaxStoredBytes = 4 << 20;
  const ConvParams& conv = *convolution.conv();
  const Exprs& source = convolution.operands[ExternOp::kSource].sizes;
  const Exprs& weights = convolution.operands[ExternOp::kWeights].sizes;
  if (!conv.spreads() || std::ranges::max(conv.dilation) > 1) {
    return false;
  }
  int64_t phases = 1;
  Expr bytes = source[0] * type.sizes[1] * byteSize(arithmeticType(type.dtype));
  Expr paddedArea = indexConstant(1);
  for (size_t dim = 0; dim < conv.stride.size(); ++dim) {
    const Expr& taps = weights[kLeadingDims + dim];
    const Expr& size = source[kLeadingDims + dim];
    if (taps.integer().value_or(0) <= conv.stride[dim]) {
      return false;
    }
    phases *= conv.stride[dim];
    bytes = bytes * size * taps;
    paddedArea = paddedArea * (size + ceilDiv(taps, conv.stride[dim]) - 1);
  }
  const Expr area = areaOf(convolution.operands[ExternOp::kSource]);
  // Products of so few terms take less time than storing them, however many the padding adds.
  constexpr int64_t kFewChannels = 16;
  const Expr padsLittle = le(paddedArea * 2, area * 3) | lt(source[1], kFewChannels);
  return phases > 1 && phases <= kMaxPhases &&
         expansion.assume().holds(ge(type.sizes[1], kMinGroupChannels * conv.groups) &
                                  gt(bytes, kMaxStoredBytes) & padsLittle);
}

OperandExpr convolvePhaseByPhase(Expansion& expansion, const Contraction& spreading,
                                 const TensorType& type) {
  const ConvParams& conv = *spreading.conv();
  const DType dtype = arithmeticType(type.dtype);
  Exprs strides;
  for (const int64_t stride : conv.stride) {
    strides.push_back(indexConstant(stride));
  }
  std::vector<OperandExpr> phases;
  for (int64_t phase = 0; phase < product(strides).integer().value(); ++phase) {
    phases.push_back(
        convolveOnePhase(expansion, spreading, splitIndex(indexConstant(phase), strides), type));
  }
  const auto interleave = [&](Exprs element) {
    Exprs remainders;
    for (size_t dim = 0; dim < strides.size(); ++dim) {
      const Expr position = element[kLeadingDims + dim] + conv.padding[dim];
      remainders.push_back(floorMod(position, strides[dim]));
      element[kLeadingDims + dim] = floorDiv(position, strides[dim]);
    }
    Expr sum = phases.front().at(element);
    for (int64_t phase = 1; phase < std::ssize(phases); ++phase) {
      sum = select(eq(joinIndices(remainders, strides), phase), phases[phase].at(element), sum);
    }
    return sum;
  };
  const OperandExpr sums = expansion.compute(
      {dtype, type.device, type.sizes, channelsLastStrides(type.sizes)}, interleave);
  return expansion.compute(
      type, [&](const Exprs& element) { return spreading.withBias(sums.at(element), element); });
}

}  // namespace fusewire
