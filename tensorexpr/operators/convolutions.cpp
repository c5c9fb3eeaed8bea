// Convolutions, plain and transposed.

#include <algorithm>
#include <numeric>

#include "tensorexpr/errors.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/formulas.h"
#include "tensorexpr/operators/memory_format.h"
#include "tensorexpr/operators/products.h"
#include "tensorexpr/operators/slices.h"
#include "tensorexpr/operators/views.h"

namespace fusewire {
namespace {

/// The batch and the channels come before the spatial dimensions.
constexpr int64_t kLeadingDims = 2;

/// The taps of weights, or the pixels of an image.
Expr areaOf(const Tensor& tensor) {
  return product(std::span(tensor.sizes()).subspan(kLeadingDims));
}

/// An argument with one value for each spatial dimension, or one for all.
std::vector<int64_t> perDimension(Call& call, std::string_view name, int64_t count, int64_t least) {
  std::vector<int64_t> values = call.has(name) ? call.integers(name) : std::vector{least};
  if (values.size() == 1) {
    values.resize(count, values.front());
  }
  refuseUnless(std::ssize(values) == count && std::ranges::min(values) >= least,
               "a stride, a padding or a dilation is out of range");
  return values;
}

/// For "valid" and "same".
std::vector<int64_t> namedPadding(Call& call, const Sliding& sliding, const Tensor& weights) {
  const std::string& name = call.text("padding");
  std::vector<int64_t> padding(sliding.stride.size(), 0);
  if (name == "valid") {
    return padding;
  }
  refuseUnless(name == "same" && std::ranges::max(sliding.stride) == 1, "the padding is invalid");
  for (size_t dim = 0; dim < padding.size(); ++dim) {
    const int64_t taps = call.assume().fix(weights.sizes()[kLeadingDims + dim]).bits;
    const int64_t total = sliding.dilation[dim] * (taps - 1);
    refuseUnless(total % 2 == 0, "eager warns of uneven padding");
    padding[dim] = total / 2;
  }
  return padding;
}

Sliding slidingOf(Call& call, const Tensor& weights, bool isTransposed) {
  const int64_t count = weights.rank() - kLeadingDims;
  refuseUnless(count >= 1 && count <= 3, "the weight has the wrong rank");
  Sliding sliding{.stride = perDimension(call, "stride", count, 1),
                  .dilation = perDimension(call, "dilation", count, 1),
                  .outputPadding = perDimension(call, "output_padding", count, 0),
                  .groups = call.integer("groups"),
                  .isTransposed = isTransposed};
  sliding.padding = call.get("padding").is<std::string>() ? namedPadding(call, sliding, weights)
                                                          : perDimension(call, "padding", count, 0);
  refuseUnless(sliding.groups >= 1, "there are no groups");
  for (int64_t dim = 0; dim < count; ++dim) {
    refuseUnless(sliding.outputPadding[dim] < (isTransposed ? sliding.stride[dim] : 1),
                 "the output padding is too large");
  }
  return sliding;
}

std::optional<CudnnSwitches> cudnnSwitchesOf(Call& call) {
  if (!call.has("benchmark")) {
    return std::nullopt;
  }
  return CudnnSwitches{call.flag("benchmark"), call.flag("deterministic"),
                       call.flag("cudnn_enabled"), call.flag("allow_tf32")};
}

Exprs resultSizes(Assumptions& assume, const Factors& factors, const Sliding& sliding) {
  const Exprs& input = factors.source.sizes();
  const Exprs& kernel = factors.weights.sizes();
  refuseUnless(input.size() == kernel.size(), "the input has the wrong rank");
  const Expr allGroups = kernel[1] * sliding.groups;
  refuseUnless(assume.holds(eq(floorMod(kernel[0], sliding.groups), 0)) &&
                   assume.match(input[1], sliding.isTransposed ? kernel[0] : allGroups),
               "the channels do not match");
  Exprs sizes = {input[0], sliding.isTransposed ? allGroups : kernel[0]};
  refuseUnless(!factors.bias ||
                   (factors.bias->rank() == 1 && assume.match(factors.bias->sizes()[0], sizes[1])),
               "the bias does not have one element for each channel");

  for (size_t dim = 0; dim < sliding.stride.size(); ++dim) {
    const Expr& size = input[kLeadingDims + dim];
    const Expr reach = (kernel[kLeadingDims + dim] - 1) * sliding.dilation[dim];
    const int64_t padding = 2 * sliding.padding[dim];
    const int64_t stride = sliding.stride[dim];
    const Expr last = sliding.isTransposed
                          ? (size - 1) * stride + reach - padding + sliding.outputPadding[dim]
                          : floorDiv(size - 1 + padding - reach, stride);
    refuseUnless(assume.holds(ge(last, 0)), "the input is smaller than the kernel");
    sizes.push_back(assume.holds(eq(last, 0)) ? indexConstant(1) : last + 1);
  }
  return sizes;
}

/// That of eager's result. Refuses where it depends on which of its kernels eager picks.
MemoryFormat eagerFormat(Lowering& lowering, const Factors& factors,
                         const std::optional<CudnnSwitches>& cudnn) {
  Assumptions& assume = lowering.assume();
  const Tensor& source = factors.source;
  const auto isChannelsLast = [&](const Tensor& tensor) {
    return suggestedFormat(assume, tensor.layout()) != MemoryFormat::Contiguous;
  };
  if (source.rank() == 3) {
    refuseUnless(!isChannelsLast(unsqueezed(factors.weights, 2)), "the weight is channels-last");
    return MemoryFormat::Contiguous;
  }
  if (!isChannelsLast(source) && !isChannelsLast(factors.weights)) {
    return MemoryFormat::Contiguous;
  }
  const bool usesCudnn = source.dtype() != DType::Float64 && lowering.ambient().usesCudnn &&
                         cudnn.value_or(CudnnSwitches()).enabled;
  refuseUnless(source.rank() == 4 && (source.device().isCpu() || usesCudnn),
               "the result's strides depend on the kernel that eager picks");
  return MemoryFormat::ChannelsLast;
}

Exprs channelsLastStrides(const Exprs& sizes) {
  std::vector<int64_t> order(sizes.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  return denseStrides(sizes, order);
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

/// oneDNN's channels-last kernels add all the terms of a sum in one run, while eager's contiguous
/// ones add them in blocks. Longer runs than this would err by more than twice as much as eager.
constexpr int64_t kMaxTermsInOneRun = 576;

/// See `Sliding::parts`.
int64_t partsFor(const Tensor& weights, const Sliding& sliding) {
  constexpr int64_t kVectorChannels = 16;
  const int64_t channels = weights.sizes()[1].integer().value_or(1);
  const int64_t taps = areaOf(weights).integer().value_or(1);
  if (weights.dtype() != DType::Float32 || sliding.isTransposed || sliding.groups > 1 ||
      channels % kVectorChannels != 0) {
    return 1;
  }
  int64_t width = channels;
  while (width > kVectorChannels && (channels % width != 0 || width * taps > kMaxTermsInOneRun)) {
    width -= kVectorChannels;
  }
  return channels / width;
}

/// `type` is that of eager's result, which has this `format`.
Tensor calledConvolution(Lowering& lowering, const Factors& factors, Sliding sliding,
                         const std::optional<CudnnSwitches>& cudnn, const TensorType& type,
                         MemoryFormat format) {
  Assumptions& assume = lowering.assume();
  const Tensor& source = factors.source;
  const Tensor& weights = factors.weights;
  const Library library =
      mayLeaveGaps(weights, sliding) ? Library::Aten : libraryFor(lowering, source);
  if (library == Library::OneDnn && format == MemoryFormat::Contiguous) {
    sliding.parts = partsFor(weights, sliding);
  }
  const DType dtype = workingType(lowering, library, source);
  const auto stridesOf = [&](const Exprs& sizes) {
    return library == Library::OneDnn ? channelsLastStrides(sizes)
                                      : stridesFor(assume, sizes, format);
  };
  std::vector operands = {
      laidOut(lowering, source, dtype, stridesOf(source.sizes())),
      laidOut(lowering, weights, weights.dtype(), stridesLike(assume, weights.layout()))};
  // ATen's GPU kernels add the bias in a second pass, which the next operators can share.
  const bool passesBias = factors.bias && type.device.isCpu() && sliding.parts == 1;
  if (factors.bias && passesBias) {
    operands.push_back(laidOut(lowering, *factors.bias, dtype, {indexConstant(1)}));
  }
  Exprs sizes = type.sizes;
  sizes[1] = sizes[1] * sliding.parts;
  const Tensor parts = lowering.callLibrary({dtype, type.device, sizes, stridesOf(sizes)},
                                            {library, sliding, cudnn, passesBias}, operands);

  return lowering.compute(type, [&](Exprs indices) {
    const Expr channel = indices[1];
    Expr sum = parts.at(indices);
    for (int64_t part = 1; part < sliding.parts; ++part) {
      indices[1] = channel + type.sizes[1] * part;
      sum = sum + parts.at(indices);
    }
    const DType mathType = arithmeticType(dtype);
    return factors.bias && !passesBias
               ? cast(mathType, sum) + cast(mathType, factors.bias->at({channel}))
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
