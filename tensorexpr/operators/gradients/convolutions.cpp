// The gradients of a convolution: a library call each for the input and the weights, and a sum for
// the bias.

#include <algorithm>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/gradients/families.h"
#include "tensorexpr/operators/gradients/output_mask.h"
#include "tensorexpr/operators/indexing/scattering.h"
#include "tensorexpr/operators/linalg/convolution_sums.h"
#include "tensorexpr/operators/nn/batch_norm.h"
#include "tensorexpr/operators/reduction/sums.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

class Gradients {
 public:
  explicit Gradients(Call& call);

  Tensor ofSource() const;
  Tensor ofWeights() const;
  Tensor ofBias() const;

 private:
  Assumptions& assume() const { return lowering_->assume(); }
  TensorType eagerTypeLike(const Tensor& operand) const;
  /// Of an array of images, as the library has it.
  TensorType imagesType(const Exprs& sizes) const;
  Tensor asImages(const Tensor& images) const;
  Tensor asWeights() const;
  /// For oneDNN. A transposed convolution is the gradient of this plain one's source.
  Sliding plainSliding(Pass pass) const;
  /// ATen gets the images in this `format`.
  Tensor byAten(Pass pass, MemoryFormat format) const;

  Lowering* lowering_;
  Factors factors_;
  Tensor gradient_;
  Sliding sliding_;
  MemoryFormat format_;
  Library library_;
  Tensor laidOutGradient_;  ///< Which both calls read.
};

Factors checkedFactors(Call& call) {
  Factors factors{call.tensor("input"), call.tensor("weight")};
  checkTypes(factors);
  refuseEmpty(call.assume(), factors);
  refuseUnless(factors.source.rank() == factors.weights.rank(), "the input has the wrong rank");
  return factors;
}

Tensor checkedGradient(Call& call, const Factors& factors) {
  Tensor gradient = sourceArgument(call, "grad_output", factors.source);
  const Sliding sliding = slidingOf(call, factors.weights, call.flag("transposed"));
  refuseUnless(
      sizesMatch(call.assume(), gradient.sizes(), resultSizes(call.assume(), factors, sliding)),
      "the gradient has the wrong sizes");
  return gradient;
}

Gradients::Gradients(Call& call)
    : lowering_(&call.lowering()),
      factors_(checkedFactors(call)),
      gradient_(checkedGradient(call, factors_)),
      sliding_(slidingOf(call, factors_.weights, call.flag("transposed"))),
      format_(eagerFormat(*lowering_, factors_, std::nullopt)),
      library_(libraryFor(*lowering_, factors_.source)),
      laidOutGradient_(asImages(gradient_)) {}

TensorType Gradients::eagerTypeLike(const Tensor& operand) const {
  return {operand.dtype(), operand.device(), operand.sizes(),
          stridesFor(assume(), operand.sizes(), format_)};
}

TensorType Gradients::imagesType(const Exprs& sizes) const {
  return {workingType(*lowering_, library_, gradient_), gradient_.device(), sizes,
          library_ == Library::OneDnn ? channelsLastStrides(sizes)
                                      : stridesFor(assume(), sizes, format_)};
}

Tensor Gradients::asImages(const Tensor& images) const {
  const TensorType type = imagesType(images.sizes());
  return laidOut(*lowering_, images, type.dtype, type.strides);
}

Tensor Gradients::asWeights() const {
  const Tensor& weights = factors_.weights;
  return laidOut(*lowering_, weights, laidOutGradient_.dtype(),
                 stridesLike(assume(), weights.layout()));
}

Sliding Gradients::plainSliding(Pass pass) const {
  Sliding plain = sliding_;
  plain.isTransposed = false;
  std::ranges::fill(plain.outputPadding, 0);
  plain.pass = pass;
  return plain;
}

Tensor Gradients::byAten(Pass pass, MemoryFormat format) const {
  const auto typeLike = [&](const Tensor& tensor) {
    return TensorType{tensor.dtype(), tensor.device(), tensor.sizes(),
                      stridesFor(assume(), tensor.sizes(), format)};
  };
  const auto inFormat = [&](const Tensor& images) {
    return laidOut(*lowering_, images, images.dtype(), typeLike(images).strides);
  };
  const Tensor gradient = library_ == Library::Aten ? laidOutGradient_ : inFormat(gradient_);
  const bool isOfSource = pass == Pass::SourceGradient;
  const std::vector operands = isOfSource
                                   ? std::vector{gradient, asWeights(), inFormat(factors_.source)}
                                   : std::vector{inFormat(factors_.source), gradient, asWeights()};
  Sliding sliding = sliding_;
  sliding.pass = pass;
  const Tensor& own = isOfSource ? factors_.source : factors_.weights;
  const Tensor result = lowering_->callLibrary(typeLike(own), {Library::Aten, sliding}, operands);
  return laidOut(*lowering_, result, own.dtype(), eagerTypeLike(own).strides);
}

Tensor Gradients::ofSource() const {
  const Tensor& source = factors_.source;
  if (library_ == Library::Aten) {
    return byAten(Pass::SourceGradient, format_);
  }
  const Sliding sliding =
      plainSliding(sliding_.isTransposed ? Pass::Forward : Pass::SourceGradient);
  const std::optional<int64_t> parts = partsOfSum(assume(), factors_, sliding);
  if (!parts) {
    return byAten(Pass::SourceGradient, formatOfAccurateSum(assume(), factors_.weights, format_));
  }
  Exprs sizes = source.sizes();
  sizes[1] = sizes[1] * *parts;
  const Tensor sums =
      lowering_->callLibrary(imagesType(sizes), {library_, inParts(sliding, *parts)},
                             std::vector{laidOutGradient_, asWeights()});
  return lowering_->compute(eagerTypeLike(source),
                            [&](const Exprs& at) { return sumOfParts(sums, *parts, at); });
}

Tensor Gradients::ofWeights() const {
  const Tensor& weights = factors_.weights;
  if (library_ == Library::Aten) {
    return byAten(Pass::WeightsGradient, format_);
  }
  if (!isWeightsGradientAccurate(factors_, sliding_)) {
    return byAten(Pass::WeightsGradient, formatOfAccurateSum(assume(), weights, format_));
  }
  std::vector operands = {asImages(factors_.source), laidOutGradient_};
  if (sliding_.isTransposed) {
    std::ranges::reverse(operands);
  }
  TensorType type = eagerTypeLike(weights);
  type.dtype = laidOutGradient_.dtype();
  const Tensor sums =
      lowering_->callLibrary(type, {library_, plainSliding(Pass::WeightsGradient)}, operands);
  return laidOut(*lowering_, sums, weights.dtype(), type.strides);
}

Tensor Gradients::ofBias() const {
  const Rows channels(*lowering_, gradient_, dimsOfChannel(gradient_), /*keepsDims=*/false);
  return sumOf(channels, gradient_.dtype(), elementsOf(laidOutGradient_));
}

Value convolutionGradients(Call& call) {
  call.ignore("bias_sizes");
  const OutputMask wants(call);
  const Gradients gradients(call);
  // The weights' gradient comes first, so that the next layer finds the source's in cache.
  const Value ofBias = wants.bias ? gradients.ofBias() : Value();
  const Value ofWeights = wants.weight ? gradients.ofWeights() : Value();
  return Value::List{wants.input ? gradients.ofSource() : Value(), ofWeights, ofBias};
}

}  // namespace

Operators convolutionGradientOperators() {
  return {{"aten::convolution_backward", convolutionGradients}};
}

}  // namespace fusewire
