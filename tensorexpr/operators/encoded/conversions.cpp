#include "tensorexpr/operators/encoded/conversions.h"

#include <algorithm>
#include <array>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/common/tensor_options.h"
#include "tensorexpr/operators/encoded/complex_tensors.h"
#include "tensorexpr/operators/encoded/float8.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

struct EncodedDType {
  int64_t scalarType;
  Encoding encoding;
  DType plain;
};

constexpr auto kEncodedDTypes = std::to_array<EncodedDType>({
    {9, Encoding::Complex, DType::Float32},
    {10, Encoding::Complex, DType::Float64},
    {23, Encoding::Float8E5M2, DType::UInt8},
    {24, Encoding::Float8E4M3, DType::UInt8},
});

Tensor plainOf(const Value& tensor) {
  return tensor.is<Value::Encoded>() ? tensor.as<Value::Encoded>().plain : tensor.as<Tensor>();
}

/// Of a tensor that is not complex.
Tensor realValuesOf(Lowering& lowering, const Value& source, DType dtype) {
  refuseUnless(!isComplex(source), "eager warns that it drops the imaginary part");
  const Tensor plain = plainOf(source);
  return lowering.compute(typeLike(lowering.assume(), plain, dtype), [&](const Exprs& at) {
    return source.is<Tensor>() ? plain.at(at)
                               : fromFloat8(source.as<Value::Encoded>().encoding, plain.at(at));
  });
}

Value encodedAs(Lowering& lowering, const Value& source, const EncodedDType& target) {
  if (isComplex(source) && target.encoding == Encoding::Complex) {
    const auto [real, imaginary] = partsOf(lowering, source);
    return joinedParts(lowering, {converted(lowering, real, target.plain), imaginary});
  }
  const bool givesComplex = target.encoding == Encoding::Complex;
  const Tensor values =
      realValuesOf(lowering, source, givesComplex ? target.plain : DType::Float32);
  const TensorType type = typeLike(lowering.assume(), values, target.plain);
  if (givesComplex) {
    return joinedParts(
        lowering, {values, lowering.compute(type, [](const Exprs&) { return floatNumber(0); })});
  }
  const auto bits = [&](const Exprs& at) { return toFloat8(target.encoding, values.at(at)); };
  return Value::Encoded{target.encoding, lowering.compute(type, bits)};
}

}  // namespace

int64_t scalarTypeOfTensor(const Value& tensor) {
  const DType plain = plainOf(tensor).dtype();
  if (tensor.is<Tensor>()) {
    return scalarTypeOf(plain);
  }
  const Encoding encoding =
      isComplex(tensor) ? Encoding::Complex : tensor.as<Value::Encoded>().encoding;
  const auto isIt = [&](const EncodedDType& each) {
    return each.encoding == encoding && each.plain == plain;
  };
  return std::ranges::find_if(kEncodedDTypes, isIt)->scalarType;
}

std::optional<Value> lowerEncodedConversion(std::string_view name, Call& call) {
  const bool mayReturnSelf = name == "aten::to" || name == "aten::type_as";
  if (!mayReturnSelf && name != "aten::_to_copy") {
    return std::nullopt;
  }
  const Value& source = call.get("self");
  if (!source.is<Tensor>() && !source.is<Value::Encoded>()) {
    return std::nullopt;
  }
  const Value& example = call.has("other") ? call.get("other") : source;
  const int64_t wanted = call.has("dtype") ? call.integer("dtype") : scalarTypeOfTensor(example);
  const auto* target = std::ranges::find(kEncodedDTypes, wanted, &EncodedDType::scalarType);
  if (source.is<Tensor>() && target == kEncodedDTypes.end()) {
    return std::nullopt;
  }

  call.ignore("non_blocking");
  const Device device =
      call.has("device") ? call.get("device").as<Device>() : plainOf(example).device();
  refuseUnless(device == plainOf(source).device(), "it copies to another device");
  refuseUnless(requestedFormat(call, MemoryFormat::Preserve) == MemoryFormat::Preserve,
               "it changes the layout of a complex or float8 tensor");
  const bool mustCopy = !mayReturnSelf || (call.has("copy") && call.flag("copy"));
  if (wanted == scalarTypeOfTensor(source)) {
    refuseUnless(!mustCopy, "it copies a complex or float8 tensor as it is");
    return source;
  }
  if (target != kEncodedDTypes.end()) {
    return encodedAs(call.lowering(), source, *target);
  }
  const std::optional<DType> dtype = dtypeOfScalarType(wanted);
  refuseUnless(dtype && isFloat(*dtype), "the dtype is not supported");
  return realValuesOf(call.lowering(), source, dtype.value_or(DType::Float32));
}

}  // namespace fusewire
