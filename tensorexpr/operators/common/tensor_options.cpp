#include "tensorexpr/operators/common/tensor_options.h"

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

constexpr int64_t kStridedLayout = 0;

bool isSet(Call& call, std::string_view name) {
  return call.has(name) && call.flag(name);
}

}  // namespace

TensorType requestedType(Call& call, DType dtype, Device device) {
  refuseUnless(!call.has("layout") || call.integer("layout") == kStridedLayout,
               "the layout is not strided");
  refuseUnless(!isSet(call, "pin_memory"), "it pins memory");
  refuseUnless(!isSet(call, "requires_grad"), "the result requires a gradient");
  if (call.has("device")) {
    device = call.get("device").as<Device>();
  }
  return {call.dtype("dtype").value_or(dtype), device};
}

MemoryFormat requestedFormat(Call& call, MemoryFormat otherwise) {
  if (!call.has("memory_format")) {
    return otherwise;
  }
  const int64_t number = call.integer("memory_format");
  refuseUnless(number >= 0 && number <= static_cast<int64_t>(MemoryFormat::ChannelsLast3d),
               "the memory format is unknown");
  return static_cast<MemoryFormat>(number);
}

TensorType withSizes(Assumptions& assume, TensorType type, Exprs sizes, MemoryFormat format) {
  for (const Expr& size : sizes) {
    refuseUnless(assume.holds(ge(size, 0)), "a size is negative");
  }
  type.strides = stridesFor(assume, sizes, format);
  type.sizes = std::move(sizes);
  return type;
}

TensorType typeLike(Assumptions& assume, const Tensor& example, DType dtype, MemoryFormat format) {
  return {dtype, example.device(), example.sizes(), stridesLike(assume, example.layout(), format)};
}

TensorType contiguousLike(Assumptions& assume, const Tensor& example, DType dtype) {
  return {dtype, example.device(), example.sizes(), stridesFor(assume, example.sizes())};
}

}  // namespace fusewire
