// Convolutions, plain and transposed.

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/linalg/convolution_layout.h"
#include "tensorexpr/operators/view/slices.h"
#include "tensorexpr/operators/view/views.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

std::optional<CudnnSwitches> cudnnSwitchesOf(Call& call) {
  if (!call.has("benchmark")) {
    return std::nullopt;
  }
  return CudnnSwitches{call.flag("benchmark"), call.flag("deterministic"),
                       call.flag("cudnn_enabled"), call.flag("allow_tf32")};
}

Tensor convolve(Call& call, const MatmulOperands& inputs, bool isTransposed) {
  Assumptions& assume = call.assume();
  refuseEmpty(assume, inputs);
  ConvParams conv = convParamsOf(call, inputs.weights, isTransposed);
  conv.cudnn = cudnnSwitchesOf(call);
  const Exprs sizes = resultSizes(assume, inputs, conv);
  conv.isChannelsLast = givesChannelsLast(call.lowering(), inputs, conv.cudnn);
  return call.lowering().contract(eagerTypeOf(assume, inputs.source, sizes, conv), conv,
                                  inputs.all());
}

Value convolution(Call& call) {
  return convolve(call, matmulOperandsOf(call, "input", "weight"), call.flag("transposed"));
}

/// Autocast does not know this spelling.
Value convolutionWithNamedPadding(Call& call) {
  const GlobalState& globalState = call.lowering().globalState();
  refuseUnless(!globalState.cpuAutocast && !globalState.cudaAutocast, "autocast changes its dtype");
  return convolve(call, matmulOperandsOf(call, "input", "weight"), /*isTransposed=*/false);
}

/// `conv2d` and the like, which also take an input without a batch dimension.
Lower convolutionIn(int64_t spatialDims, bool isTransposed) {
  return [=](Call& call) {
    MatmulOperands inputs = matmulOperandsOf(call, "input", "weight");
    refuseUnless(inputs.weights.rank() == kLeadingDims + spatialDims,
                 "the weight has the wrong rank");
    if (inputs.source.rank() != 1 + spatialDims) {
      return convolve(call, inputs, isTransposed);
    }
    inputs.source = unsqueezed(inputs.source, 0);
    return selected(convolve(call, inputs, isTransposed), 0, indexConstant(0));
  };
}

}  // namespace

Operators convolutionOperators() {
  return {
      {"aten::conv1d", convolutionIn(1, /*isTransposed=*/false)},
      {"aten::conv2d", convolutionIn(2, /*isTransposed=*/false)},
      {"aten::conv3d", convolutionIn(3, /*isTransposed=*/false)},
      {"aten::conv_transpose1d", convolutionIn(1, /*isTransposed=*/true)},
      {"aten::conv_transpose2d", convolutionIn(2, /*isTransposed=*/true)},
      {"aten::conv_transpose3d", convolutionIn(3, /*isTransposed=*/true)},
      {"aten::convolution", convolution},
      {"aten::_convolution", convolution},
      {"aten::_convolution_mode", convolutionWithNamedPadding},
  };
}

}  // namespace fusewire
