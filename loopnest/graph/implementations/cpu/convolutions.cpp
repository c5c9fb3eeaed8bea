// A convolution that gathers, as a product whose rows are windows of the source. One that spreads
// with a stride of 1 gathers too, by the flipped weights, and so does each phase of one with a
// greater stride.

#include <algorithm>

#include "loopnest/graph/implementations/convolution_sums.h"
#include "loopnest/graph/implementations/cpu/convolution_products.h"
#include "loopnest/graph/implementations/cpu/panels.h"
#include "loopnest/graph/implementations/cpu/tiles.h"
#include "loopnest/graph/implementations/cpu/winograd_choice.h"

namespace fusewire {
namespace {

/// Narrower groups would leave most lanes idle.
constexpr int64_t kMinGroupChannels = 8;

class GatheringConvolution {
 public:
  /// The padding of `convolution` is that before the source, and may be negative.
  GatheringConvolution(Expansion& expansion, const Contraction& convolution, const TensorType& type)
      : expansion_(&expansion),
        convolution_(&convolution),
        type_(&type),
        taps_(weights().sizes.begin() + kLeadingDims, weights().sizes.end()) {}

  OperandExpr run(bool padsBothEnds) const {
    Contraction kernel{conv()};
    kernel.winograd = chooseWinogradTile(*expansion_, *convolution_, *type_);
    if (kernel.winograd) {
      kernel.operands = {inChannelsLast(source()), packedWeights(kernel)};
    } else {
      std::ranges::fill(std::get<ConvParams>(kernel.form).padding, 0);
      kernel.operands = {inChannelsLast(paddedSource(padsBothEnds)),
                         needsPacking() ? packedWeights(kernel) : weightsAsTheyLie()};
    }
    TensorType sums = *type_;
    sums.strides = channelsLastStrides(sums.sizes);
    return addWithBias(*expansion_, std::move(kernel), *convolution_, sums, *type_);
  }

 private:
  const ConvParams& conv() const { return *convolution_->conv(); }
  const OperandExpr& source() const { return convolution_->operands[ExternOp::kSource]; }
  const OperandExpr& weights() const { return convolution_->operands[ExternOp::kWeights]; }
  bool isDense(size_t dim) const {
    return expansion_->assume().estimate(weights().strides[dim]) == 1;
  }

  OperandExpr inChannelsLast(const OperandExpr& images) const {
    return expansion_->copy(images, arithmeticType(images.dtype()),
                            channelsLastStrides(images.sizes));
  }

  OperandExpr weightsAsTheyLie() const {
    return expansion_->copy(weights(), weights().dtype(), channelsLastStrides(weights().sizes));
  }

  OperandExpr paddedSource(bool padsBothEnds) const {
    Exprs sizes = source().sizes;
    for (size_t dim = 0; dim < taps_.size(); ++dim) {
      Expr& size = sizes[kLeadingDims + dim];
      const Expr reach = (taps_[dim] - 1) * conv().dilation[dim];
      size =
          padsBothEnds ? size + 2 * conv().padding[dim] : type_->sizes[kLeadingDims + dim] + reach;
    }
    return OperandExpr::of(sizes, sizes, [&](Exprs indices) {
      Expr exists = boolConstant(true);
      for (size_t dim = 0; dim < taps_.size(); ++dim) {
        const Expr last = source().sizes[kLeadingDims + dim] - 1;
        const Expr position = indices[kLeadingDims + dim] - conv().padding[dim];
        exists = exists & ge(position, 0) & le(position, last);
        indices[kLeadingDims + dim] = minOf(maxOf(position, 0), last);
      }
      return select(exists, source().at(indices), 0);
    });
  }

  /// The kernel packs for itself only the weights that have their terms in its order.
  bool needsPacking() const {
    const bool isInOrder = product(taps_).is(1) || isDense(0) || isDense(1);
    return !isInOrder ||
           keepsPanels(*expansion_, weights(), floorDiv(product(type_->sizes), type_->sizes[1]));
  }

  OperandExpr packedWeights(Contraction& kernel) const {
    const Expr columns = floorDiv(weights().sizes[0], conv().groups);
    const Exprs sizes = {indexConstant(conv().groups), columns, weights().sizes[1], product(taps_)};
    const auto weightAt = [&](const Exprs& at) {
      Exprs indices = splitIndex(at[3], taps_);
      indices.insert(indices.begin(), {at[0] * columns + at[1], at[2]});
      return weights().at(indices);
    };
    const Formula packed = packPanels(*expansion_, OperandExpr::of(sizes, sizes, weightAt), kernel);

    Exprs ownSizes = weights().sizes;
    if (kernel.winograd) {
      ownSizes[kLeadingDims] = indexConstant(WinogradTile::pointsFor(kernel.winograd->height));
      ownSizes.back() = indexConstant(WinogradTile::pointsFor(kernel.winograd->width));
    }
    return OperandExpr::of(ownSizes, weights().strides, [&](const Exprs& at) {
      const Expr tap = joinIndices(std::span(at).subspan(kLeadingDims),
                                   std::span(ownSizes).subspan(kLeadingDims));
      return packed({floorDiv(at[0], columns), floorMod(at[0], columns), at[1], tap});
    });
  }

  Expansion* expansion_;
  const Contraction* convolution_;
  const TensorType* type_;
  Exprs taps_;
};

/// For one that spreads with a stride of 1.
Contraction asGathering(Assumptions& assume, const Contraction& spreading, const TensorType& type) {
  const OperandExpr& weights = spreading.operands[ExternOp::kWeights];
  ConvParams conv = *spreading.conv();
  const Expr channels = floorDiv(weights.sizes[0], conv.groups);
  Exprs sizes = weights.sizes;
  sizes[0] = type.sizes[1];
  sizes[1] = channels;
  for (size_t dim = 0; dim < conv.padding.size(); ++dim) {
    const int64_t taps = assume.fix(sizes[kLeadingDims + dim]).bits;
    conv.padding[dim] = (taps - 1) * conv.dilation[dim] - conv.padding[dim];
  }
  Exprs strides = weights.strides;
  std::swap(strides[0], strides[1]);
  const OperandExpr flipped = OperandExpr::of(sizes, strides, [&](const Exprs& at) {
    Exprs indices = {floorDiv(at[0], weights.sizes[1]) * channels + at[1],
                     floorMod(at[0], weights.sizes[1])};
    for (size_t dim = kLeadingDims; dim < at.size(); ++dim) {
      indices.push_back(sizes[dim] - 1 - at[dim]);
    }
    return weights.at(indices);
  });
  conv.pass = Pass::Forward;
  conv.isTransposed = false;
  Contraction gathering{conv, {spreading.operands[ExternOp::kSource], flipped}};
  if (const OperandExpr* bias = spreading.bias()) {
    gathering.operands.push_back(*bias);
  }
  return gathering;
}

/// Whether a convolution that spreads with a stride has enough channels to fill vectors, more
/// products of taps than are worth storing, and a source that is large beside its padding.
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
  return phases > 1 && phases <= kMaxPhases &&
         expansion.assume().holds(ge(type.sizes[1], kMinGroupChannels * conv.groups) &
                                  gt(bytes, kMaxStoredBytes) & le(paddedArea * 2, area * 3));
}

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
  const Contraction gathering =
      asGathering(expansion.assume(), {own, {spreading.operands[ExternOp::kSource], taps}}, type);
  const OperandExpr sums =
      GatheringConvolution(expansion, gathering, type).run(/*padsBothEnds=*/false);
  return OperandExpr::of(sums.sizes, sums.strides, [&](Exprs at) {
    for (size_t dim = 0; dim < remainders.size(); ++dim) {
      at[kLeadingDims + dim] = at[kLeadingDims + dim] - own.padding[dim];
    }
    return sums.at(at);
  });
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

/// For the source's gradient of a transposed convolution, which is a plain one.
Contraction asForward(const Contraction& gradient) {
  ConvParams conv = *gradient.conv();
  conv.pass = Pass::Forward;
  conv.isTransposed = false;
  return {conv, {gradient.operands[ExternOp::kSource], gradient.operands[ExternOp::kWeights]}};
}

const char* whyNotInTiles(Expansion& expansion, const Contraction& convolution,
                          const TensorType& type) {
  if (hasNativeProducts(expansion, type.dtype)) {
    return "the processor multiplies this dtype itself";
  }
  const int64_t groups = convolution.conv()->groups;
  const bool isOfWeights = convolution.conv()->pass == Pass::WeightsGradient;
  const Expr channels = isOfWeights ? type.sizes[1] : floorDiv(type.sizes[1], groups);
  return groups > 1 && expansion.assume().holds(lt(channels, kMinGroupChannels))
             ? "its groups are narrow"
             : nullptr;
}

}  // namespace

std::optional<OperandExpr> implementConvolutionInTiles(Expansion& expansion,
                                                       const Contraction& convolution,
                                                       const TensorType& type) {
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
  if (conv.spreads() && std::ranges::max(conv.stride) > 1) {
    expansion.noteDeclined("cpu_contraction", "it spreads too many taps with a stride");
    return std::nullopt;
  }
  if (conv.spreads()) {
    const Contraction gathering = asGathering(expansion.assume(), convolution, type);
    return GatheringConvolution(expansion, gathering, type).run(/*padsBothEnds=*/false);
  }
  const Contraction plain = conv.pass == Pass::Forward ? convolution : asForward(convolution);
  return GatheringConvolution(expansion, plain, type).run(/*padsBothEnds=*/true);
}

}  // namespace fusewire
