// Quantised layers, whose weights an engine has packed. The host calls each, and the plan foresees
// its result. Eager checks the operands itself, and nothing is lost if it raises.

#include <algorithm>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/quantization/quantized_calls.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

const PackedShape& packedShapeOf(Call& call, size_t position) {
  return *call.get(position).as<Value::PackedWeights>().shape;
}

Value callWithResult(Call& call, std::string_view name, std::string_view overload,
                     ForeseenTensor result) {
  const auto isPositive = [&](const Expr& size) { return call.assume().holds(gt(size, 0)); };
  refuseUnless(std::ranges::all_of(result.type.sizes, isPositive), "the result is empty");
  return callQuantized(call, name, overload, std::move(result));
}

TensorType contiguousType(Call& call, DType dtype, const Exprs& sizes) {
  return {dtype, {}, sizes, stridesFor(call.assume(), sizes)};
}

Exprs linearSizes(Call& call, const Tensor& source) {
  refuseUnless(source.rank() >= 2, "the source is no batch");
  Exprs sizes = source.sizes();
  sizes.back() = indexConstant(packedShapeOf(call, 1).features);
  return sizes;
}

Operator staticLinear(std::string_view name) {
  return {name, [name](Call& call) {
            const Tensor& source = quantizedOperand(call.assume(), call.get("X")).integers;
            return callWithResult(call, name, "",
                                  {contiguousType(call, source.dtype(), linearSizes(call, source)),
                                   {{call.scalar("Y_scale_i"), call.scalar("Y_zero_point_i")}}});
          }};
}

Operator dynamicLinear(std::string_view name) {
  return {name, [name](Call& call) {
            const Exprs sizes = linearSizes(call, call.tensor("X"));
            return callWithResult(call, name, "", {contiguousType(call, DType::Float32, sizes)});
          }};
}

/// The result is channels-last. Weights of one spatial dimension are packed as if they had two.
Value convolveQuantized(Call& call, std::string_view name, size_t spatialRank) {
  const auto& [source, scale, zeroPoint] = quantizedOperand(call.assume(), call.get("qx"));
  call.get("packed_weight");  // Older overloads have other arguments.
  const PackedShape& shape = packedShapeOf(call, 1);
  refuseUnless(source.sizes().size() == kLeadingDims + spatialRank &&
                   shape.windows.size() == std::max<size_t>(spatialRank, 2),
               "the source or the weights have another rank");
  Exprs sizes = {source.sizes().front(), indexConstant(shape.features)};
  for (const auto& [reach, stride, padding] : std::span(shape.windows).last(spatialRank)) {
    sizes.push_back(floorDiv(source.sizes()[sizes.size()] + (2 * padding - reach), stride) + 1);
  }
  // Every engine would copy the images so, and the kernel that makes them can do it for nothing.
  std::vector<Argument> arguments = call.arguments();
  if (spatialRank == 2) {
    const Tensor images = contiguous(call.lowering(), source, MemoryFormat::ChannelsLast);
    arguments.front().value = Value::Quantized{images, scale, zeroPoint};
  }
  Call converted(call.lowering(), std::move(arguments));
  return callWithResult(converted, name, spatialRank == 1 ? "" : "new",
                        {{source.dtype(), {}, sizes, channelsLastStrides(sizes)},
                         {{call.scalar("output_scale"), call.scalar("output_zero_point")}}});
}

Operator quantizedConvolution(std::string_view name, size_t spatialRank) {
  return {name, [=](Call& call) { return convolveQuantized(call, name, spatialRank); }};
}

/// How a row of a plain table is stored: its integers, and then its scale and its offset.
struct RowFormat {
  int64_t featuresPerByte = 1;
  int64_t trailingBytes = 0;
};

Expr featuresOfTable(Call& call, RowFormat format) {
  if (!call.get("weight").is<Tensor>()) {
    return indexConstant(packedShapeOf(call, 0).features);
  }
  const Tensor table = call.tensor("weight");
  refuseUnless(table.rank() == 2, "the table is no matrix");
  return (table.sizes().back() - format.trailingBytes) * format.featuresPerByte;
}

Expr countOfBags(Call& call) {
  const Tensor indices = call.tensor("indices");
  if (indices.rank() == 2 && !call.has("offsets")) {
    refuseUnless(!call.flag("include_last_offset"), "it has a last offset, but no offsets");
    return indices.sizes().front();
  }
  const Tensor offsets = call.tensor("offsets");
  refuseUnless(indices.rank() == 1 && offsets.rank() == 1, "the indices or offsets are no vector");
  return offsets.sizes().front() - (call.flag("include_last_offset") ? 1 : 0);
}

Operator quantizedBags(std::string_view name, RowFormat format = {}) {
  return {name, [=](Call& call) {
            const Exprs sizes = {countOfBags(call), featuresOfTable(call, format)};
            return callWithResult(call, name, "", {contiguousType(call, DType::Float32, sizes)});
          }};
}

Operator quantizedEmbedding(std::string_view name) {
  return {name, [name](Call& call) {
            Exprs sizes = call.tensor("indices").sizes();
            refuseUnless(sizes.size() == 1 || sizes.size() == 2, "the indices have another rank");
            sizes.push_back(indexConstant(packedShapeOf(call, 0).features));
            return callWithResult(call, name, "", {contiguousType(call, DType::Float32, sizes)});
          }};
}

}  // namespace

Operators packedLayerOperators() {
  return {
      quantizedConvolution("quantized::conv1d", 1),
      quantizedConvolution("quantized::conv1d_relu", 1),
      quantizedConvolution("quantized::conv2d", 2),
      quantizedConvolution("quantized::conv2d_relu", 2),
      quantizedConvolution("quantized::conv3d", 3),
      quantizedConvolution("quantized::conv3d_relu", 3),
      staticLinear("quantized::linear"),
      staticLinear("quantized::linear_relu"),
      dynamicLinear("quantized::linear_dynamic"),
      dynamicLinear("quantized::linear_dynamic_fp16"),
      dynamicLinear("quantized::linear_relu_dynamic"),
      dynamicLinear("quantized::linear_relu_dynamic_fp16"),
      quantizedBags("quantized::embedding_bag_4bit"),
      quantizedBags("quantized::embedding_bag_4bit_rowwise_offsets", {2, 4}),
      quantizedBags("quantized::embedding_bag_byte"),
      quantizedBags("quantized::embedding_bag_byte_rowwise_offsets", {1, 8}),
      quantizedEmbedding("quantized::embedding_4bit"),
      quantizedEmbedding("quantized::embedding_byte"),
  };
}

}  // namespace fusewire
