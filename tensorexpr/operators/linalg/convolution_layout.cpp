#include "tensorexpr/operators/linalg/convolution_layout.h"

#include <algorithm>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/view/views.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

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
std::vector<int64_t> namedPadding(Call& call, const ConvParams& conv, const Tensor& weights) {
  const std::string& name = call.text("padding");
  std::vector<int64_t> padding(conv.stride.size(), 0);
  if (name == "valid") {
    return padding;
  }
  refuseUnless(name == "same" && std::ranges::max(conv.stride) == 1, "the padding is invalid");
  for (size_t dim = 0; dim < padding.size(); ++dim) {
    const int64_t taps = call.assume().fix(weights.sizes()[kLeadingDims + dim]).bits;
    const int64_t total = conv.dilation[dim] * (taps - 1);
    refuseUnless(total % 2 == 0, "eager warns of uneven padding");
    padding[dim] = total / 2;
  }
  return padding;
}

}  // namespace

ConvParams convParamsOf(Call& call, const Tensor& weights, bool isTransposed) {
  const int64_t count = weights.rank() - kLeadingDims;
  refuseUnless(count >= 1 && count <= 3, "the weight has the wrong rank");
  ConvParams conv{.stride = perDimension(call, "stride", count, 1),
                  .dilation = perDimension(call, "dilation", count, 1),
                  .outputPadding = perDimension(call, "output_padding", count, 0),
                  .groups = call.integer("groups"),
                  .isTransposed = isTransposed};
  conv.padding = call.get("padding").is<std::string>() ? namedPadding(call, conv, weights)
                                                       : perDimension(call, "padding", count, 0);
  refuseUnless(conv.groups >= 1, "there are no groups");
  for (int64_t dim = 0; dim < count; ++dim) {
    refuseUnless(conv.outputPadding[dim] < (isTransposed ? conv.stride[dim] : 1),
                 "the output padding is too large");
  }
  return conv;
}

Exprs resultSizes(Assumptions& assume, const MatmulOperands& inputs, const ConvParams& conv) {
  const Exprs& input = inputs.source.sizes();
  const Exprs& kernel = inputs.weights.sizes();
  refuseUnless(input.size() == kernel.size(), "the input has the wrong rank");
  const Expr allGroups = kernel[1] * conv.groups;
  refuseUnless(assume.holds(eq(floorMod(kernel[0], conv.groups), 0)) &&
                   assume.match(input[1], conv.isTransposed ? kernel[0] : allGroups),
               "the channels do not match");
  Exprs sizes = {input[0], conv.isTransposed ? allGroups : kernel[0]};
  refuseUnless(
      !inputs.bias || (inputs.bias->rank() == 1 && assume.match(inputs.bias->sizes()[0], sizes[1])),
      "the bias does not have one element for each channel");

  for (size_t dim = 0; dim < conv.stride.size(); ++dim) {
    const Expr& size = input[kLeadingDims + dim];
    const Expr reach = (kernel[kLeadingDims + dim] - 1) * conv.dilation[dim];
    const int64_t padding = 2 * conv.padding[dim];
    const int64_t stride = conv.stride[dim];
    const Expr last = conv.isTransposed
                          ? (size - 1) * stride + reach - padding + conv.outputPadding[dim]
                          : floorDiv(size - 1 + padding - reach, stride);
    refuseUnless(assume.holds(ge(last, 0)), "the input is smaller than the kernel");
    sizes.push_back(assume.holds(eq(last, 0)) ? indexConstant(1) : last + 1);
  }
  return sizes;
}

bool givesChannelsLast(Lowering& lowering, const MatmulOperands& inputs,
                       const std::optional<CudnnSwitches>& cudnn) {
  Assumptions& assume = lowering.assume();
  const Tensor& source = inputs.source;
  const auto isChannelsLast = [&](const Tensor& tensor) {
    return suggestedFormat(assume, tensor.layout()) != MemoryFormat::Contiguous;
  };
  if (source.rank() == 3) {
    refuseUnless(!isChannelsLast(unsqueezed(inputs.weights, 2)), "the weight is channels-last");
    // Eager makes the source contiguous, which leaves the strides of sizes of 1 as they are.
    refuseUnless(!isContiguous(assume, source.layout()) || !isChannelsLast(unsqueezed(source, 2)),
                 "the source is both contiguous and channels-last");
    return false;
  }
  if (!isChannelsLast(source) && !isChannelsLast(inputs.weights)) {
    return false;
  }
  const bool usesCudnn = source.dtype() != DType::Float64 && lowering.globalState().usesCudnn &&
                         cudnn.value_or(CudnnSwitches()).enabled;
  refuseUnless(source.rank() == 4 && (source.device().isCpu() || usesCudnn),
               "the result's strides depend on the kernel that eager picks");
  return true;
}

TensorType eagerTypeOf(Assumptions& assume, const Tensor& source, const Exprs& sizes,
                       const ConvParams& conv) {
  const auto format = conv.isChannelsLast ? MemoryFormat::ChannelsLast : MemoryFormat::Contiguous;
  return {source.dtype(), source.device(), sizes, stridesFor(assume, sizes, format)};
}

}  // namespace fusewire
