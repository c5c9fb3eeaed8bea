// The operators of `quantized_decomposed`, which keep quantised values in plain integer tensors.
// Eager makes each of other operators, and so do these.

#include <numeric>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/view/reshapes.h"
#include "tensorexpr/operators/view/views.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

DType levelType(Call& call) {
  const DType dtype = call.dtype("dtype").value_or(DType::Bool);
  refuseUnless(isInteger(dtype) && dtype != DType::Int64, "the dtype is not supported");
  return dtype;
}

/// Refuses bounds that the dtype does not hold.
Expr boundOf(Call& call, std::string_view name) {
  const Expr bound = asOperand(call.get(name)).hostValue();
  refuseUnless(bound.defined() && isInteger(bound.dtype()), "the host does not know a bound");
  Expr index = cast(DType::Index, bound);
  refuseUnless(call.assume().holds(eq(cast(DType::Index, cast(levelType(call), index)), index)),
               "a bound is out of range");
  return index;
}

/// The tensor to quantise, as float32.
Tensor floatInput(Call& call) {
  const Tensor input = call.tensor("input");
  refuseUnless(arithmeticType(input.dtype()) == DType::Float32, "it does not take this dtype");
  return converted(call.lowering(), input, DType::Float32);
}

Tensor integerInput(Call& call) {
  Tensor input = call.tensor("input");
  refuseUnless(input.dtype() == levelType(call), "the input has another dtype");
  return input;
}

/// A number, or the one element of a tensor, which kernels on `device` can read.
Expr itemOf(Call& call, std::string_view name, Device device) {
  const Tensor tensor = asOperand(call.get(name));
  refuseUnless(call.assume().holds(eq(tensor.numel(), 1)), "a parameter has several elements");
  Expr item = tensor.at(Exprs(tensor.rank(), indexConstant(0)));
  refuseUnless(item->uniform || tensor.device() == device, "a parameter is on another device");
  return item;
}

Value quantizePerTensor(Call& call) {
  Lowering& lowering = call.lowering();
  const Tensor input = floatInput(call);
  const Device device = input.device();
  const Expr scale = cast(DType::Float64, itemOf(call, "scale", device));
  const Expr zeroPoint = cast(DType::Float32, itemOf(call, "zero_point", device));
  refuseUnless(device.isCpu() || scale->uniform, "eager checks the scale on the host");
  lowering.check(device, {}, [&](const Exprs&) { return ne(scale, 0); });

  const Tensor levels =
      Elementwise(lowering, Promotion::Any, {input, asOperand(floatNumber(1))})
          .compute([&](const Expr& x, const Expr& /*number*/) {
            return apply(Op::Round, {x * cast(DType::Float32, 1 / scale)}) + zeroPoint;
          });
  const Tensor clamped = Composer(lowering).call(
      "clamp",
      {{"self", levels}, {"min", boundOf(call, "quant_min")}, {"max", boundOf(call, "quant_max")}});
  return converted(lowering, clamped, levelType(call));
}

Value dequantizePerTensor(Call& call) {
  Lowering& lowering = call.lowering();
  const Tensor input = integerInput(call);
  const Device device = input.device();
  for (const char* bound : {"quant_min", "quant_max"}) {
    itemOf(call, bound, device);  // Only its size matters.
  }
  const DType dtype = call.dtype("out_dtype").value_or(DType::Float32);
  refuseUnless(isFloat(dtype), "the result is no float");
  const DType mathType = arithmeticType(dtype);
  const Expr scale = cast(mathType, itemOf(call, "scale", device));
  const Expr zeroPoint =
      cast(mathType, cast(device.isCpu() ? dtype : mathType, itemOf(call, "zero_point", device)));

  return Elementwise(lowering, Promotion::Any,
                     {converted(lowering, input, dtype), asOperand(floatNumber(1))})
      .compute([&](const Expr& level, const Expr& /*number*/) {
        return roundedTo(dtype, level - zeroPoint) * scale;
      });
}

/// Eager works on a view that has the channels in front.
class Channels {
 public:
  Channels(Call& call, const Tensor& input) : call_(&call), order_(input.rank()) {
    const int64_t axis = call.integer("axis");
    refuseUnless(axis >= 0 && axis < input.rank(), "the axis is out of range");
    std::iota(order_.begin(), order_.end(), 0);
    std::swap(order_.front(), order_.at(axis));
  }

  /// To the front, or back again.
  Tensor swapped(const Tensor& tensor) const { return permuted(tensor, order_); }

  /// An argument with one element for each channel.
  Tensor parameters(std::string_view name) const {
    const Tensor scales = call_->tensor("scales");
    refuseUnless(scales.rank() > 0, "the scales have no dimension");
    Exprs sizes(order_.size(), indexConstant(1));
    sizes.front() = scales.sizes().front();
    return viewWithSizes(call_->assume(), call_->tensor(name), sizes);
  }

 private:
  Call* call_;
  std::vector<int64_t> order_;
};

Value quantizePerChannel(Call& call) {
  const Composer aten(call.lowering());
  const Tensor input = floatInput(call);
  const Channels channels(call, input);
  const Tensor reciprocals =
      aten("mul", aten("reciprocal", channels.parameters("scales")), floatNumber(1));
  const Tensor steps = aten("round", aten("mul", channels.swapped(input), reciprocals));
  const Tensor levels =
      aten.call("clamp", {{"self", aten("add", steps, channels.parameters("zero_points"))},
                          {"min", boundOf(call, "quant_min")},
                          {"max", boundOf(call, "quant_max")}});
  return converted(call.lowering(), channels.swapped(levels), levelType(call));
}

Value dequantizePerChannel(Call& call) {
  const Composer aten(call.lowering());
  const Tensor input = integerInput(call);
  boundOf(call, "quant_min");
  boundOf(call, "quant_max");
  const Channels channels(call, input);
  Tensor steps = channels.swapped(input);
  if (call.has("zero_points")) {
    steps = aten("sub", steps, channels.parameters("zero_points"));
  }
  const Tensor values = aten("mul", steps, channels.parameters("scales"));
  const DType dtype = call.dtype("out_dtype").value_or(DType::Float32);
  return channels.swapped(converted(call.lowering(), values, dtype));
}

/// The range of an input, widened to take in 0, and the levels that must cover it.
struct Calibration {
  Tensor low;
  Tensor high;
  Expr least;
  Expr greatest;
  Tensor leastScale;

  Expr stepCount() const { return cast(DType::Float64, greatest - least); }
};

Calibration calibrate(Call& call) {
  Lowering& lowering = call.lowering();
  const Composer aten(lowering);
  const Tensor input = call.tensor("input");
  refuseUnless(arithmeticType(input.dtype()) == DType::Float32, "it does not take this dtype");
  const Expr least = boundOf(call, "quant_min");
  const Expr greatest = boundOf(call, "quant_max");
  refuseUnless(call.assume().holds(le(least, 0) & ge(greatest, 0) & lt(least, greatest)),
               "the bounds leave out 0");

  const Tensor zero = lowering.compute({input.dtype(), input.device()},
                                       [](const Exprs&) { return indexConstant(0); });
  const Exprs one = {indexConstant(1)};
  return {.low = aten("minimum", aten("min", input), zero),
          .high = aten("maximum", aten("max", input), zero),
          .least = least,
          .greatest = greatest,
          .leastScale =
              lowering.compute({lowering.globalState().defaultFloat, input.device(), one, one},
                               [&](const Exprs&) { return call.scalar("eps"); })};
}

Value chooseAffine(Call& call) {
  Lowering& lowering = call.lowering();
  const Composer aten(lowering);
  const Calibration range = calibrate(call);
  const Tensor width = aten("sub", range.high, range.low);
  const Tensor scale = aten("maximum", aten("div", width, range.stepCount()), range.leastScale);
  const Tensor steps =
      converted(lowering, aten("round", aten("div", range.low, scale)), DType::Int32);
  const Tensor zeroPoint =
      aten.call("clamp", {{"self", aten("add", aten("neg", steps), range.least)},
                          {"min", range.least},
                          {"max", range.greatest}});
  return Value::List{converted(lowering, scale, DType::Float64),
                     converted(lowering, zeroPoint, DType::Int64)};
}

Value chooseSymmetric(Call& call) {
  Lowering& lowering = call.lowering();
  const Composer aten(lowering);
  const Calibration range = calibrate(call);
  const Tensor reach = aten("maximum", aten("neg", range.low), range.high);
  const Tensor scale = aten("maximum", aten("div", reach, range.stepCount() / 2), range.leastScale);
  const Expr middle = indexConstant(levelType(call) == DType::UInt8 ? 128 : 0);
  return Value::List{
      converted(lowering, scale, DType::Float64),
      lowering.compute({DType::Int64, scale.device(), scale.sizes(), scale.strides()},
                       [&](const Exprs&) { return middle; })};
}

}  // namespace

Operators decomposedQuantizationOperators() {
  return {
      {"quantized_decomposed::quantize_per_tensor", quantizePerTensor},
      {"quantized_decomposed::dequantize_per_tensor", dequantizePerTensor},
      {"quantized_decomposed::quantize_per_channel", quantizePerChannel},
      {"quantized_decomposed::dequantize_per_channel", dequantizePerChannel},
      {"quantized_decomposed::choose_qparams", chooseAffine},
      {"quantized_decomposed::choose_qparams_symmetric", chooseSymmetric},
  };
}

}  // namespace fusewire
