// The operators that only move a quantised tensor's elements, ask about it, or pool it.

#include "tensorexpr/operators/quantization/quantized_calls.h"

#include <algorithm>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/encoded/encoded_calls.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/quantization/levels.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// `integers` is a tensor or a list of them.
Value quantizedLike(const Value::Quantized& self, const Value& integers) {
  if (!integers.is<Value::List>()) {
    return Value::Quantized{integers.as<Tensor>(), self.scale, self.zeroPoint};
  }
  Value::List all;
  for (const Value& item : integers.as<Value::List>()) {
    all.push_back(quantizedLike(self, item));
  }
  return all;
}

bool isImageInChannelsLast(Assumptions& assume, const Tensor& image) {
  return image.rank() == kLeadingDims + 2 &&
         isContiguous(assume, image.layout(), MemoryFormat::ChannelsLast);
}

Value poolQuantized(const Operator& entry, Call& call) {
  Lowering& lowering = call.lowering();
  Assumptions& assume = call.assume();
  const auto& [integers, scale, zeroPoint] = quantizedOperand(assume, call.get("self"));
  refuseUnless(integers.rank() == kLeadingDims + 2, "the quantised images are no batch");

  const Lowering::Mark before = lowering.mark();
  const Tensor floats = converted(lowering, integers, DType::Float32);
  const Exprs sizes = lowerWithFirst(entry, call, floats).as<Tensor>().sizes();
  lowering.rollBack(before);

  const bool usesQnnpack = lowering.globalState().quantizedEngine == GlobalState::kQnnpack &&
                           entry.name != "aten::adaptive_avg_pool2d";
  const MemoryFormat format = usesQnnpack || isImageInChannelsLast(assume, integers)
                                  ? suggestedFormat(assume, integers.layout())
                                  : MemoryFormat::Contiguous;
  const TensorType type{integers.dtype(), {}, sizes, stridesFor(assume, sizes, format)};
  return callQuantized(call, entry.name, "", {type, {{scale, zeroPoint}}});
}

/// Eager has a kernel for channels-last images, which rounds in a way of its own. Otherwise it
/// joins floats.
Value joinQuantized(Call& call) {
  Assumptions& assume = call.assume();
  const auto& parts = call.get("qx").as<Value::List>();
  refuseUnless(!parts.empty(), "the list is empty");
  const Value::Quantized& first = quantizedOperand(assume, parts.front());
  const DType dtype = first.integers.dtype();
  const Expr scale = call.has("scale") ? call.scalar("scale") : first.scale;
  const Expr zeroPoint = call.has("zero_point") ? call.scalar("zero_point") : first.zeroPoint;

  const Lowering::Mark before = call.lowering().mark();
  const Composer aten(call.lowering());
  Value::List floats;
  bool areChannelsLast = true;
  for (const Value& part : parts) {
    const Tensor& integers = quantizedOperand(assume, part).integers;
    refuseUnless(integers.dtype() == dtype, "the parts' dtypes differ");
    areChannelsLast = areChannelsLast && isImageInChannelsLast(assume, integers);
    floats.emplace_back(aten.call("dequantize", {{"self", part}}));
  }
  const Tensor joined = aten.call("cat", {{"tensors", floats}, {"dim", call.get("dim")}});
  if (areChannelsLast) {
    call.lowering().rollBack(before);
    const Exprs strides =
        call.integer("dim") == 1 ? channelsLastStrides(joined.sizes()) : joined.strides();
    return callQuantized(call, "quantized::cat", "",
                         {{dtype, {}, joined.sizes(), strides}, {{scale, zeroPoint}}});
  }
  return lowerCall(findOperator("aten::quantize_per_tensor", /*involvesTensors=*/true).value(),
                   call.lowering(),
                   {{"self", joined},
                    {"scale", scale},
                    {"zero_point", zeroPoint},
                    {"dtype", indexConstant(quantizedScalarTypeOf(dtype))}});
}

}  // namespace

std::optional<Value> lowerQuantizedCall(const Operator& entry, Call& call) {
  if (call.arguments().empty() || !call.arguments().front().value.is<Value::Quantized>()) {
    return std::nullopt;
  }
  if (std::optional<Value> activated = lowerQuantizedActivation(entry.name, call)) {
    return activated;
  }
  refuseUnless(!call.isInPlace(), "it writes to a quantised tensor");
  const auto& self = call.get(size_t{0}).as<Value::Quantized>();
  if (entry.name == "prim::is_quantized") {
    return boolConstant(true);
  }
  if (entry.name == "prim::dtype") {
    return indexConstant(quantizedScalarTypeOf(self.integers.dtype()));
  }
  if (asksAboutLayout(entry)) {
    return lowerWithFirst(entry, call, self.integers);
  }
  if (!self.integers.device().isCpu()) {
    return std::nullopt;
  }
  if (isViewOfAnyDtype(entry) || entry.name == "aten::contiguous") {
    return quantizedLike(self, lowerWithFirst(entry, call, self.integers));
  }
  if (entry.name == "aten::dropout" && !call.flag("train")) {
    return quantizedLike(self, lowerWithFirst(entry, call, self.integers));
  }
  if (entry.name == "aten::max_pool2d" || entry.name == "aten::avg_pool2d" ||
      entry.name == "aten::adaptive_avg_pool2d") {
    return poolQuantized(entry, call);
  }
  return std::nullopt;
}

const Value::Quantized& quantizedOperand(Assumptions& assume, const Value& value) {
  const auto& quantized = value.as<Value::Quantized>();
  const Tensor& integers = quantized.integers;
  refuseUnless(integers.device().isCpu() && byteSize(integers.dtype()) == 1 &&
                   !hasNoElements(assume, integers.sizes()),
               "a quantised tensor is on a GPU, is empty or has 32 bits");
  return quantized;
}

Value callQuantized(Call& call, std::string_view name, std::string_view overload,
                    ForeseenTensor result) {
  CalledOperator called{
      .name = std::string(name), .overload = std::string(overload), .results = {std::move(result)}};
  for (size_t position = 0; position < call.arguments().size(); ++position) {
    called.arguments.push_back(call.get(position));
  }
  return callFromHost(call.lowering(), std::move(called)).front();
}

Operators quantizedJoinOperators() {
  return {{"quantized::cat", joinQuantized}};
}

}  // namespace fusewire
