// ATen's quantisation with one scale for a tensor. The CPU and the GPU round differently.

#include <limits>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/common/autocast.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/quantization/levels.h"
#include "tensorexpr/operators/scalar/queries.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// A quantised dtype, by the integers that it is stored as.
struct Levels {
  DType dtype;
  int64_t least;
  int64_t greatest;
};

template <typename Integer>
Levels levelsOf(DType dtype) {
  return {dtype, std::numeric_limits<Integer>::min(), std::numeric_limits<Integer>::max()};
}

// Numbered as in c10.
constexpr int64_t kQInt8 = 12;
constexpr int64_t kQUInt8 = 13;
constexpr int64_t kQInt32 = 14;

Levels levelsOfScalarType(int64_t scalarType) {
  switch (scalarType) {
    case kQInt8:
      return levelsOf<int8_t>(DType::Int8);
    case kQUInt8:
      return levelsOf<uint8_t>(DType::UInt8);
    case kQInt32:
      return levelsOf<int32_t>(DType::Int32);
    default:
      throw Refusal("the dtype is not supported");
  }
}

/// The number that an argument is, or holds as a 0-dim CPU tensor.
Expr numberOf(Call& call, std::string_view name, DType dtype) {
  const Expr number = asOperand(call.get(name)).hostValue();
  refuseUnless(number.defined(), "the host does not know the scale or the zero point");
  refuseUnless(isFloat(dtype) || !isFloat(number.dtype()), "the zero point is a float");
  return cast(dtype, number);
}

Expr clampedInteger(const Expr& value, const Levels& levels) {
  return minOf(maxOf(value, levels.least), levels.greatest);
}

/// `value`, or the bound that it lies beyond. A NaN becomes `least`.
Expr clampedFloat(const Expr& value, const Expr& least, const Expr& greatest) {
  const Expr bottom = cast(value.dtype(), least);
  return atMost(select(gt(value, bottom), value, bottom), cast(value.dtype(), greatest));
}

/// `x` in whole steps of `scale`, which is taken as a float32.
Expr stepsOf(const Expr& x, const Expr& scale) {
  return apply(Op::Round, {x * cast(x.dtype(), 1 / cast(DType::Float32, scale))});
}

Expr quantizeOnCpu(const Expr& x, const Expr& scale, const Expr& zeroPoint, const Levels& levels) {
  const Expr steps = stepsOf(x, scale);
  if (levels.dtype == DType::Int32) {
    const Expr level = cast(DType::Float64, steps + cast(DType::Float32, zeroPoint));
    return clampedFloat(level, indexConstant(levels.least), indexConstant(levels.greatest));
  }
  // Eager limits the steps to 32 bits, a NaN to the most, and lets the sum wrap.
  const Expr most = constant(DType::Float32, 0x1p31 - 0x1p7);
  const Expr limited =
      atLeast(select(lt(steps, most), steps, most), constant(DType::Float32, -0x1p31));
  return clampedInteger(cast(DType::Int32, limited) + cast(DType::Int32, zeroPoint), levels);
}

Expr quantizeOnGpu(const Expr& x, const Expr& scale, const Expr& zeroPoint, const Levels& levels) {
  const Expr steps = apply(Op::Round, {cast(DType::Float64, x) / scale});
  return clampedInteger(cast(DType::Int64, steps + cast(DType::Float64, zeroPoint)), levels);
}

Value quantize(Call& call) {
  Assumptions& assume = call.assume();
  const Tensor self = call.tensor("self");
  refuseUnless(self.dtype() == DType::Float32, "it takes only float32");
  const Levels levels = levelsOfScalarType(call.integer("dtype"));
  const Expr scale = numberOf(call, "scale", DType::Float64);
  const Expr zeroPoint = numberOf(call, "zero_point", DType::Index);
  const Expr isInRange = ge(zeroPoint, levels.least) & le(zeroPoint, levels.greatest);
  refuseUnless(holdsOrIsExpected(call.lowering(), isInRange), "the zero point is out of range");

  const auto formula = self.device().isCpu() ? quantizeOnCpu : quantizeOnGpu;
  const Exprs strides = stridesFor(assume, self.sizes(), suggestedFormat(assume, self.layout()));
  const Tensor integers = call.lowering().compute(
      {levels.dtype, self.device(), self.sizes(), strides},
      [&](const Exprs& indices) { return formula(self.at(indices), scale, zeroPoint, levels); });
  return Value::Quantized{integers, scale, zeroPoint};
}

Value dequantize(Call& call) {
  const Value& argument = call.get(size_t{0});
  if (!argument.is<Value::Quantized>()) {
    return converted(call.lowering(), argument.as<Tensor>(), DType::Float32);
  }
  const auto& quantized = argument.as<Value::Quantized>();
  const Tensor& integers = quantized.integers;
  const auto element = [&](const Exprs& indices) {
    const Expr level = integers.at(indices);
    if (integers.device().isCpu()) {
      return dequantizedOnCpu(level, quantized.scale, quantized.zeroPoint);
    }
    const Expr steps = cast(DType::Float32, level) - cast(DType::Float32, quantized.zeroPoint);
    return cast(DType::Float64, steps) * quantized.scale;
  };
  const MemoryFormat format = suggestedFormat(call.assume(), integers.layout());
  const Exprs strides = stridesFor(call.assume(), integers.sizes(), format);
  return call.lowering().compute({DType::Float32, integers.device(), integers.sizes(), strides},
                                 element);
}

Value fakeQuantize(Call& call) {
  const Elementwise op(call, Promotion::FloatOnly, 1);
  const Expr scale = cast(DType::Float32, call.scalar("scale"));
  const Expr zeroPoint = call.scalar("zero_point");
  const Expr least = call.scalar("quant_min");
  const Expr greatest = call.scalar("quant_max");
  refuseUnless(call.assume().holds(le(least, zeroPoint) & le(zeroPoint, greatest)),
               "the zero point is out of range");
  constexpr int64_t kExactInFloat32 = 1 << 23;
  refuseUnless(call.assume().holds(ge(least, -kExactInFloat32) & le(greatest, kExactInFloat32)),
               "there are too many levels");
  return op.computeLikeFirst([&](const Expr& x) {
    const Expr zero = cast(x.dtype(), zeroPoint);
    const Expr level = clampedFloat(stepsOf(x, scale) + zero, least, greatest);
    return cast(DType::Float32, level - zero) * scale;
  });
}

}  // namespace

Expr dequantizedOnCpu(const Expr& level, const Expr& scale, const Expr& zeroPoint) {
  const Expr steps = cast(DType::Int32, level) - cast(DType::Int32, zeroPoint);
  return cast(DType::Float32, steps) * cast(DType::Float32, scale);
}

Expr quantizedOnCpu(const Expr& x, const Expr& scale, const Expr& zeroPoint, DType dtype) {
  const Levels levels = levelsOfScalarType(quantizedScalarTypeOf(dtype));
  return cast(dtype, quantizeOnCpu(x, scale, zeroPoint, levels));
}

int64_t quantizedScalarTypeOf(DType integers) {
  if (integers == DType::Int32) {
    return kQInt32;
  }
  return integers == DType::Int8 ? kQInt8 : kQUInt8;
}

Operators quantizationOperators() {
  return {
      {"aten::quantize_per_tensor", quantize},
      {"aten::dequantize", dequantize},
      {"aten::fake_quantize_per_tensor_affine", widenedByCpuAutocast(fakeQuantize)},
  };
}

}  // namespace fusewire
