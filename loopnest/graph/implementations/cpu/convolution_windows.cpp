#include "loopnest/graph/implementations/cpu/convolution_windows.h"

#include <algorithm>

#include "loopnest/graph/implementations/convolution_sums.h"
#include "loopnest/graph/implementations/cpu/panels.h"
#include "loopnest/graph/implementations/cpu/tiles.h"
#include "loopnest/graph/implementations/cpu/winograd_choice.h"

namespace fusewire {
namespace {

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
      kernel.operands = {inChannelsLast(paddedSource(*convolution_, *type_, padsBothEnds)),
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

}  // namespace

OperandExpr paddedSource(const Contraction& convolution, const TensorType& type,
                         bool padsBothEnds) {
  const ConvParams& conv = *convolution.conv();
  const OperandExpr& source = convolution.operands[ExternOp::kSource];
  const Exprs& weights = convolution.operands[ExternOp::kWeights].sizes;
  Exprs sizes = source.sizes;
  for (size_t dim = 0; dim < conv.padding.size(); ++dim) {
    Expr& size = sizes[kLeadingDims + dim];
    const Expr reach = (weights[kLeadingDims + dim] - 1) * conv.dilation[dim];
    size = padsBothEnds ? size + 2 * conv.padding[dim] : type.sizes[kLeadingDims + dim] + reach;
  }
  return OperandExpr::of(sizes, sizes, [&](Exprs indices) {
    Expr exists = boolConstant(true);
    for (size_t dim = 0; dim < conv.padding.size(); ++dim) {
      const Expr last = source.sizes[kLeadingDims + dim] - 1;
      const Expr position = indices[kLeadingDims + dim] - conv.padding[dim];
      exists = exists & ge(position, 0) & le(position, last);
      indices[kLeadingDims + dim] = minOf(maxOf(position, 0), last);
    }
    return select(exists, source.at(indices), 0);
  });
}

OperandExpr gatherWindows(Expansion& expansion, const Contraction& convolution,
                          const TensorType& type) {
  return GatheringConvolution(expansion, convolution, type).run(/*padsBothEnds=*/true);
}

OperandExpr gatherWindowsFlipped(Expansion& expansion, const Contraction& spreading,
                                 const TensorType& type) {
  const Contraction gathering = asGathering(expansion.assume(), spreading, type);
  return GatheringConvolution(expansion, gathering, type).run(/*padsBothEnds=*/false);
}

}  // namespace fusewire
