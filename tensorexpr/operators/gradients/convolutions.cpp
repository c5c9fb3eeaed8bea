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
  ConvParams plainConv(Pass pass) const;
  /// ATen gets the images in this `format`.
  Tensor byAten(Pass pass, MemoryFormat format) const;

  Lowering* lowering_;
  MatmulOperands inputs_;
  Tensor gradient_;
  ConvParams conv_;
  MemoryFormat format_;
  Library library_;
  Tensor laidOutGradient_;  ///< Which both calls read.
};

MatmulOperands checkedOperands(Call& call) {
  MatmulOperands inputs{call.tensor("input"), call.tensor("weight")};
  checkTypes(inputs);
  refuseEmpty(call.assume(), inputs);
  refuseUnless(inputs.source.rank() == inputs.weights.rank(), "the input has the wrong rank");
  return inputs;
}

Tensor checkedGradient(Call& call, const MatmulOperands& inputs) {
  Tensor gradient = sourceArgument(call, "grad_output", inputs.source);
  const ConvParams conv = convParamsOf(call, inputs.weights, call.flag("transposed"));
  refuseUnless(
      sizesMatch(call.assume(), gradient.sizes(), resultSizes(call.assume(), inputs, conv)),
      "the gradient has the wrong sizes");
  return gradient;
}

Gradients::Gradients(Call& call)
    : lowering_(&call.lowering()),
      inputs_(checkedOperands(call)),
      gradient_(checkedGradient(call, inputs_)),
      conv_(convParamsOf(call, inputs_.weights, call.flag("transposed"))),
      format_(eagerFormat(*lowering_, inputs_, std::nullopt)),
      library_(libraryFor(*lowering_, inputs_.source)),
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
  const Tensor& weights = inputs_.weights;
  return laidOut(*lowering_, weights, laidOutGradient_.dtype(),
                 stridesLike(assume(), weights.layout()));
}

ConvParams Gradients::plainConv(Pass pass) const {
  ConvParams plain = conv_;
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
                                   ? std::vector{gradient, asWeights(), inFormat(inputs_.source)}
                                   : std::vector{inFormat(inputs_.source), gradient, asWeights()};
  ConvParams conv = conv_;
  conv.pass = pass;
  const Tensor& own = isOfSource ? inputs_.source : inputs_.weights;
  const Tensor result = lowering_->callLibrary(typeLike(own), {Library::Aten, conv}, operands);
  return laidOut(*lowering_, result, own.dtype(), eagerTypeLike(own).strides);
}

Tensor Gradients::ofSource() const {
  const Tensor& source = inputs_.source;
  if (library_ == Library::Aten) {
    return byAten(Pass::SourceGradient, format_);
  }
  const ConvParams conv = plainConv(conv_.isTransposed ? Pass::Forward : Pass::SourceGradient);
  const std::optional<int64_t> parts = partsOfSum(assume(), inputs_, conv);
  if (!parts) {
    return byAten(Pass::SourceGradient, formatOfAccurateSum(assume(), inputs_.weights, format_));
  }
  Exprs sizes = source.sizes();
  sizes[1] = sizes[1] * *parts;
  const Tensor sums = lowering_->callLibrary(imagesType(sizes), {library_, inParts(conv, *parts)},
                                             std::vector{laidOutGradient_, asWeights()});
  return lowering_->compute(eagerTypeLike(source),
                            [&](const Exprs& at) { return sumOfParts(sums, *parts, at); });
}

Tensor Gradients::ofWeights() const {
  const Tensor& weights = inputs_.weights;
  if (library_ == Library::Aten) {
    return byAten(Pass::WeightsGradient, format_);
  }
  if (!isWeightsGradientAccurate(inputs_, conv_)) {
    return byAten(Pass::WeightsGradient, formatOfAccurateSum(assume(), weights, format_));
  }
  std::vector operands = {asImages(inputs_.source), laidOutGradient_};
  if (conv_.isTransposed) {
    std::ranges::reverse(operands);
  }
  TensorType type = eagerTypeLike(weights);
  type.dtype = laidOutGradient_.dtype();
  const Tensor sums =
      lowering_->callLibrary(type, {library_, plainConv(Pass::WeightsGradient)}, operands);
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
