#include "fuser/runtime/inputs/quantized_inputs.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/function.h>
#include <ATen/ops/zeros.h>
#include <ATen/quantized/QTensorImpl.h>
#include <ATen/quantized/Quantizer.h>

#include <algorithm>

namespace fusewire {
namespace {

/// Returns the first result.
c10::IValue askEngine(const std::string& name, torch::jit::Stack stack) {
  c10::Dispatcher::singleton()
      .findSchemaOrThrow(("quantized::" + name).c_str(), "")
      .callBoxed(stack);
  return stack.front();
}

std::optional<PackedShape> measureConvolution(const c10::IValue& packed, const std::string& op) {
  if (askEngine(op + "_transpose", {packed}).toInt() != 0) {
    return std::nullopt;
  }
  const at::Tensor weights = askEngine(op + "_unpack", {packed}).toTensor();
  const std::vector<int64_t> stride = askEngine(op + "_stride", {packed}).toIntVector();
  const std::vector<int64_t> padding = askEngine(op + "_padding", {packed}).toIntVector();
  const std::vector<int64_t> dilation = askEngine(op + "_dilation", {packed}).toIntVector();
  PackedShape shape{.features = weights.size(0)};
  for (size_t dim = 0; dim < stride.size(); ++dim) {
    const int64_t taps = weights.size(kLeadingDims + static_cast<int64_t>(dim));
    shape.windows.push_back({(taps - 1) * dilation.at(dim) + 1, stride[dim], padding.at(dim)});
  }
  const bool moves = std::ranges::all_of(stride, [](int64_t step) { return step > 0; });
  return moves ? std::optional(shape) : std::nullopt;
}

/// A table may be too large to unpack, so this looks up one row.
PackedShape measureTable(const c10::IValue& packed) {
  const bool hasBytes = packed.toObjectRef().type()->getMethod("bit_rate")({packed}).toInt() == 8;
  const c10::IValue row = askEngine(hasBytes ? "embedding_byte" : "embedding_4bit",
                                    {packed, at::zeros({1}, at::kLong), /*pruned_weights=*/false});
  return {.features = row.toTensor().size(-1)};
}

std::optional<PackedShape> measurePacked(const c10::IValue& packed, const std::string& type) {
  try {
    if (type == "LinearPackedParamsBase") {
      return PackedShape{.features = askEngine("linear_unpack", {packed}).toTensor().size(0)};
    }
    if (type == "Conv2dPackedParamsBase" || type == "Conv3dPackedParamsBase") {
      return measureConvolution(packed, type.starts_with("Conv2d") ? "conv2d" : "conv3d");
    }
    return type == "EmbeddingPackedParamsBase" ? std::optional(measureTable(packed)) : std::nullopt;
  } catch (const c10::Error&) {
    return std::nullopt;  // An engine may have dropped the original weights.
  }
}

}  // namespace

std::optional<QuantizationParameters> findQuantization(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_quantized() || !tensor.is_cpu()) {
    return std::nullopt;
  }
  const at::QuantizerPtr quantizer = at::get_qtensorimpl(tensor)->quantizer();
  if (quantizer->qscheme() != c10::kPerTensorAffine) {
    return std::nullopt;
  }
  const auto& affine = static_cast<const at::PerTensorAffineQuantizer&>(*quantizer);
  return QuantizationParameters{affine.scale(), affine.zero_point()};
}

std::shared_ptr<const PackedShape> PackedShapes::find(const c10::IValue& object) {
  const c10::ClassTypePtr type = object.toObjectRef().type();
  const std::optional<c10::QualifiedName>& name = type->name();
  if (!name || name->prefix() != "__torch__.torch.classes.quantized") {
    return nullptr;
  }
  const std::scoped_lock lock(mutex_);
  const auto [known, isNew] = byAddress_.try_emplace(object.internalToPointer());
  if (const auto shape = isNew ? measurePacked(object, name->name()) : std::nullopt) {
    known->second = std::make_shared<const PackedShape>(*shape);
  }
  return known->second;
}

}  // namespace fusewire
