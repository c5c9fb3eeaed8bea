// Convolutions, plain and transposed.

#include <algorithm>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/common/memory_format.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/linalg/convolution_sums.h"
#include "tensorexpr/operators/linalg/products.h"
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

/// A transposed convolution may have results that no tap reaches, and some of oneDNN's kernels then
/// leave out the bias.
bool mayLeaveGaps(const Tensor& weights, const ConvParams& conv) {
  for (size_t dim = 0; conv.isTransposed && dim < conv.stride.size(); ++dim) {
    const int64_t taps = weights.sizes()[kLeadingDims + dim].integer().value_or(1);
    if (conv.stride[dim] > (conv.dilation[dim] == 1 ? taps : 1) ||
        conv.outputPadding[dim] > conv.padding[dim]) {
      return true;
    }
  }
  return false;
}

/// `type` is that of eager's result, which has this `format`.
Tensor calledConvolution(Lowering& lowering, const MatmulOperands& inputs, const ConvParams& conv,
                         const std::optional<CudnnSwitches>& cudnn, const TensorType& type,
                         MemoryFormat format) {
  Assumptions& assume = lowering.assume();
  const Tensor& source = inputs.source;
  const Tensor& weights = inputs.weights;
  Library library = mayLeaveGaps(weights, conv) ? Library::Aten : libraryFor(lowering, source);
  int64_t parts = 1;
  if (library == Library::OneDnn) {
    if (const std::optional<int64_t> needed = partsOfSum(assume, inputs, conv)) {
      parts = *needed;
    } else {
      library = Library::Aten;
      format = formatOfAccurateSum(assume, weights, format);
    }
  }
  const DType dtype = workingType(lowering, library, source);
  const auto stridesOf = [&](const Exprs& sizes) {
    return library == Library::OneDnn ? channelsLastStrides(sizes)
                                      : stridesFor(assume, sizes, format);
  };
  std::vector operands = {laidOut(lowering, source, dtype, stridesOf(source.sizes())),
                          laidOut(lowering, weights, dtype, stridesLike(assume, weights.layout()))};
  // ATen's GPU kernels add the bias in a second pass, which the next operators can share.
  const bool passesBias = inputs.bias && type.device.isCpu() && parts == 1;
  if (inputs.bias && passesBias) {
    operands.push_back(laidOut(lowering, *inputs.bias, dtype, {indexConstant(1)}));
  }
  Exprs sizes = type.sizes;
  sizes[1] = sizes[1] * parts;
  const Tensor sums =
      lowering.callLibrary({dtype, type.device, sizes, stridesOf(sizes)},
                           {library, inParts(conv, parts), cudnn, passesBias}, operands);

  return lowering.compute(type, [&](const Exprs& indices) {
    const Expr sum = sumOfParts(sums, parts, indices);
    const DType mathType = arithmeticType(dtype);
    return inputs.bias && !passesBias
               ? cast(mathType, sum) + cast(mathType, inputs.bias->at({indices[1]}))
               : sum;
  });
}

/// Whether the kernel covers all of an image of one pixel, as in a squeeze-and-excite block.
bool isLinearLayer(const MatmulOperands& inputs, const ConvParams& conv) {
  return inputs.source.device().isCpu() && !conv.isTransposed && conv.groups == 1 &&
         std::ranges::max(conv.padding) == 0 && areaOf(inputs.source).is(1) &&
         areaOf(inputs.weights).is(1);
}

Tensor linearLayer(Lowering& lowering, const MatmulOperands& inputs, const TensorType& type) {
  const Tensor rows =
      matrixProduct(lowering, {permuted(inputs.source, std::vector<int64_t>{0, 1}),
                               permuted(inputs.weights, std::vector<int64_t>{1, 0}), inputs.bias});
  return lowering.compute(type, [&](const Exprs& at) { return rows.at({at[0], at[1]}); });
}

Tensor convolve(Call& call, const MatmulOperands& inputs, bool isTransposed) {
  refuseEmpty(call.assume(), inputs);
  Lowering& lowering = call.lowering();
  const Tensor& source = inputs.source;
  const ConvParams conv = convParamsOf(call, inputs.weights, isTransposed);
  const std::optional<CudnnSwitches> cudnn = cudnnSwitchesOf(call);
  const Exprs sizes = resultSizes(call.assume(), inputs, conv);
  const MemoryFormat format = eagerFormat(lowering, inputs, cudnn);
  const TensorType type{source.dtype(), source.device(), sizes,
                        stridesFor(call.assume(), sizes, format)};
  return isLinearLayer(inputs, conv)
             ? linearLayer(lowering, inputs, type)
             : calledConvolution(lowering, inputs, conv, cudnn, type, format);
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
