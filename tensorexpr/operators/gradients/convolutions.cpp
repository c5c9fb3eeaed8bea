// The gradients of a convolution: a contraction each for the input and the weights, and a sum for
// the bias.

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/gradients/families.h"
#include "tensorexpr/operators/gradients/output_mask.h"
#include "tensorexpr/operators/indexing/scattering.h"
#include "tensorexpr/operators/linalg/convolution_layout.h"
#include "tensorexpr/operators/nn/batch_norm.h"
#include "tensorexpr/operators/reduction/sums.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Eager leaves alone a source that fits both formats, and the weights' gradient then follows it.
bool staysContiguousForCudnn(Assumptions& assume, const Tensor& source) {
  return !source.device().isCpu() &&
         suggestedFormat(assume, source.layout()) == MemoryFormat::Contiguous &&
         isContiguous(assume, source.layout(), MemoryFormat::ChannelsLast);
}

Value convolutionGradients(Call& call) {
  Lowering& lowering = call.lowering();
  Assumptions& assume = call.assume();
  call.ignore("bias_sizes");
  const OutputMask wants(call);
  const MatmulOperands inputs{call.tensor("input"), call.tensor("weight")};
  const Tensor& source = inputs.source;
  const Tensor& weights = inputs.weights;
  checkTypes(inputs);
  refuseEmpty(assume, inputs);
  refuseUnless(source.rank() == weights.rank(), "the input has the wrong rank");
  const Tensor gradient = sourceArgument(call, "grad_output", source);
  ConvParams conv = convParamsOf(call, weights, call.flag("transposed"));
  refuseUnless(sizesMatch(assume, gradient.sizes(), resultSizes(assume, inputs, conv)),
               "the gradient has the wrong sizes");
  const bool isChannelsLast = givesChannelsLast(lowering, inputs, std::nullopt);

  const auto gradientOfLast = [&](Pass pass, const std::vector<Tensor>& operands) {
    conv.pass = pass;
    conv.isChannelsLast = isChannelsLast && (pass != Pass::WeightsGradient ||
                                             !staysContiguousForCudnn(assume, source));
    return lowering.contract(eagerTypeOf(assume, source, operands.back().sizes(), conv), conv,
                             operands);
  };
  // The weights' gradient comes first, so that the next layer finds the source's in cache.
  Value::List gradients(3);
  if (wants.bias) {
    const Rows channels(lowering, gradient, dimsOfChannel(gradient), /*keepsDims=*/false);
    gradients[2] = sumOf(channels, gradient.dtype(), elementsOf(gradient));
  }
  if (wants.weight) {
    gradients[1] = gradientOfLast(Pass::WeightsGradient, {source, gradient, weights});
  }
  if (wants.input) {
    gradients[0] = gradientOfLast(Pass::SourceGradient, {gradient, weights, source});
  }
  return gradients;
}

}  // namespace

Operators convolutionGradientOperators() {
  return {{"aten::convolution_backward", convolutionGradients}};
}

}  // namespace fusewire
