#pragma once

#include <cstdint>
#include <string_view>

namespace fusewire {

/// The ten tensor dtypes, and `Index`.
///
/// Tensor integers wrap. `Index` is a 64-bit integer for sizes and addresses that is taken never
/// to overflow, which is what lets the simplifier do algebra on it.
///
/// `Float16` and `BFloat16` are for storage: they can be loaded, stored, selected and cast, and
/// arithmetic on them is written in `Float32`.
enum class DType : uint8_t {
  Bool,
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Index,
};

constexpr bool isReducedFloat(DType dtype) {
  return dtype == DType::Float16 || dtype == DType::BFloat16;
}

constexpr bool isFloat(DType dtype) {
  return isReducedFloat(dtype) || dtype == DType::Float32 || dtype == DType::Float64;
}

/// True for `Index` too, and false for `Bool`.
constexpr bool isInteger(DType dtype) {
  return !isFloat(dtype) && dtype != DType::Bool;
}

/// Bytes in memory. A `Bool` is stored as 0 or 1, and any other byte loads as true.
constexpr int byteSize(DType dtype) {
  switch (dtype) {
    case DType::Bool:
    case DType::UInt8:
    case DType::Int8:
      return 1;
    case DType::Int16:
    case DType::Float16:
    case DType::BFloat16:
      return 2;
    case DType::Int32:
    case DType::Float32:
      return 4;
    default:
      return 8;
  }
}

/// The dtype in which arithmetic on `dtype` is done.
constexpr DType arithmeticType(DType dtype) {
  return isReducedFloat(dtype) ? DType::Float32 : dtype;
}

/// "bool", "uint8", ..., "float64", "index".
std::string_view nameOf(DType dtype);

}  // namespace fusewire
