#include "fuser/runtime/ivalues.h"

#include <ATen/core/jit_type.h>

#include "tensorexpr/ir/builders.h"

namespace fusewire {
namespace {

Type::Kind kindOf(const c10::Type& type) {
  using Kind = Type::Kind;
  switch (type.kind()) {
    case c10::TypeKind::TensorType:
      return Kind::Tensor;
    case c10::TypeKind::IntType:
    case c10::TypeKind::SymIntType:
      return Kind::Int;
    case c10::TypeKind::FloatType:
      return Kind::Float;
    case c10::TypeKind::BoolType:
      return Kind::Bool;
    case c10::TypeKind::NumberType:
      return Kind::Number;
    case c10::TypeKind::StringType:
      return Kind::String;
    case c10::TypeKind::DeviceObjType:
      return Kind::Device;
    case c10::TypeKind::NoneType:
      return Kind::None;
    case c10::TypeKind::OptionalType:
      return Kind::Optional;
    case c10::TypeKind::ListType:
      return Kind::List;
    case c10::TypeKind::TupleType:
      return Kind::Tuple;
    default:
      return Kind::Other;
  }
}

c10::TypePtr toTorchItem(const Type& item) {
  using Kind = Type::Kind;
  switch (item.kind) {
    case Kind::Tensor:
      return c10::TensorType::get();
    case Kind::Int:
      return c10::IntType::get();
    case Kind::Float:
      return c10::FloatType::get();
    case Kind::Bool:
      return c10::BoolType::get();
    case Kind::Number:
      return c10::NumberType::get();
    case Kind::String:
      return c10::StringType::get();
    case Kind::Optional:
      return c10::OptionalType::create(toTorchItem(item.items.front()));
    default:
      return c10::AnyType::get();
  }
}

bool isListOfStrings(const c10::IValue& value) {
  return value.isList() && value.toList().elementType()->kind() == c10::TypeKind::StringType;
}

}  // namespace

Type fromTorch(const c10::Type& type) {
  Type result{kindOf(type)};
  if (!result.is(Type::Kind::Other)) {
    for (const c10::TypePtr& item : type.containedTypes()) {
      result.items.push_back(fromTorch(*item));
    }
  }
  return result;
}

c10::impl::GenericList emptyListOf(const Type& type) {
  const Type& item = type.items.front();
  return type.is(Type::Kind::Optional) ? emptyListOf(item)
                                       : c10::impl::GenericList(toTorchItem(item));
}

std::optional<Value> literalOf(const c10::IValue& value) {
  if (value.isNone()) {
    return Value();
  }
  if (value.tagKind() == "Uninitialized") {
    return Value::Unsupported{"an uninitialised value"};
  }
  if (value.isBool()) {
    return boolConstant(value.toBool());
  }
  if (value.isInt()) {
    return indexConstant(value.toInt());
  }
  if (value.isDouble()) {
    return constant(DType::Float64, value.toDouble());
  }
  if (value.isComplexDouble()) {
    const c10::complex<double> number = value.toComplexDouble();
    return Value::ComplexNumber{constant(DType::Float64, number.real()),
                                constant(DType::Float64, number.imag())};
  }
  if (value.isString()) {
    return value.toStringRef();
  }
  if (value.isIntList() || value.isDoubleList() || value.isBoolList() || isListOfStrings(value)) {
    Value::List items;
    for (const c10::IValue& item : value.toListRef()) {
      items.push_back(literalOf(item).value());
    }
    return items;
  }
  return std::nullopt;
}

c10::IValue toNumber(DType dtype, Scalar value) {
  if (dtype == DType::Bool) {
    return value.bits != 0;
  }
  return isFloat(dtype) ? c10::IValue(value.toDouble(dtype)) : c10::IValue(value.bits);
}

}  // namespace fusewire
