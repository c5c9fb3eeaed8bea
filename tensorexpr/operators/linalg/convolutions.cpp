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
bool mayLeaveGaps(const Tensor& weights, const Sliding& sliding) {
  for (size_t dim = 0; sliding.isTransposed && dim < sliding.stride.size(); ++dim) {
    const int64_t taps = weights.sizes()[kLeadingDims + dim].integer().value_or(1);
    if (sliding.stride[dim] > (sliding.dilation[dim] == 1 ? taps : 1) ||
        sliding.outputPadding[dim] > sliding.padding[dim]) {
      return true;
    }
  }
  return false;
}

/// `type` is that of eager's result, which has this `format`.
Tensor calledConvolution(Lowering& lowering, const Factors& factors, const Sliding& sliding,
                         const std::optional<CudnnSwitches>& cudnn, const TensorType& type,
                         MemoryFormat format) {
  Assumptions& assume = lowering.assume();
  const Tensor& source = factors.source;
  const Tensor& weights = factors.weights;
  Library library = mayLeaveGaps(weights, sliding) ? Library::Aten : libraryFor(lowering, source);
  int64_t parts = 1;
  if (library == Library::OneDnn) {
    if (const std::optional<int64_t> needed = partsOfSum(assume, factors, sliding)) {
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
  const bool passesBias = factors.bias && type.device.isCpu() && parts == 1;
  if (factors.bias && passesBias) {
    operands.push_back(laidOut(lowering, *factors.bias, dtype, {indexConstant(1)}));
  }
  Exprs sizes = type.sizes;
  sizes[1] = sizes[1] * parts;
  const Tensor sums =
      lowering.callLibrary({dtype, type.device, sizes, stridesOf(sizes)},
                           {library, inParts(sliding, parts), cudnn, passesBias}, operands);

  return lowering.compute(type, [&](const Exprs& indices) {
    const Expr sum = sumOfParts(sums, parts, indices);
    const DType mathType = arithmeticType(dtype);
    return factors.bias && !passesBias
               ? cast(mathType, sum) + cast(mathType, factors.bias->at({indices[1]}))
               : sum;
  });
}

/// Whether the kernel covers all of an image of one pixel, as in a squeeze-and-excite block.
bool isLinearLayer(const Factors& factors, const Sliding& sliding) {
  return factors.source.device().isCpu() && !sliding.isTransposed && sliding.groups == 1 &&
         std::ranges::max(sliding.padding) == 0 && areaOf(factors.source).is(1) &&
         areaOf(factors.weights).is(1);
}

Tensor linearLayer(Lowering& lowering, const Factors& factors, const TensorType& type) {
  const Tensor rows = matrixProduct(
      lowering, {permuted(factors.source, std::vector<int64_t>{0, 1}),
                 permuted(factors.weights, std::vector<int64_t>{1, 0}), factors.bias});
  return lowering.compute(type, [&](const Exprs& at) { return rows.at({at[0], at[1]}); });
}

Tensor convolve(Call& call, const Factors& factors, bool isTransposed) {
  refuseEmpty(call.assume(), factors);
  Lowering& lowering = call.lowering();
  const Tensor& source = factors.source;
  const Sliding sliding = slidingOf(call, factors.weights, isTransposed);
  const std::optional<CudnnSwitches> cudnn = cudnnSwitchesOf(call);
  const Exprs sizes = resultSizes(call.assume(), factors, sliding);
  const MemoryFormat format = eagerFormat(lowering, factors, cudnn);
  const TensorType type{source.dtype(), source.device(), sizes,
                        stridesFor(call.assume(), sizes, format)};
  return isLinearLayer(factors, sliding)
             ? linearLayer(lowering, factors, type)
             : calledConvolution(lowering, factors, sliding, cudnn, type, format);
}

Value convolution(Call& call) {
  return convolve(call, factorsOf(call, "input", "weight"), call.flag("transposed"));
}

/// Autocast does not know this spelling.
Value convolutionWithNamedPadding(Call& call) {
  const Ambient& ambient = call.lowering().ambient();
  refuseUnless(!ambient.cpuAutocast && !ambient.cudaAutocast, "autocast changes its dtype");
  return convolve(call, factorsOf(call, "input", "weight"), /*isTransposed=*/false);
}

/// `conv2d` and the like, which also take an input without a batch dimension.
Lower convolutionIn(int64_t spatialDims, bool isTransposed) {
  return [=](Call& call) {
    Factors factors = factorsOf(call, "input", "weight");
    refuseUnless(factors.weights.rank() == kLeadingDims + spatialDims,
                 "the weight has the wrong rank");
    if (factors.source.rank() != 1 + spatialDims) {
      return convolve(call, factors, isTransposed);
    }
    factors.source = unsqueezed(factors.source, 0);
    return selected(convolve(call, factors, isTransposed), 0, indexConstant(0));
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
