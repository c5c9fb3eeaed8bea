#include "tensorexpr/ir/scalar.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace fusewire {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int kHalfFractionBits = 10;
constexpr int kHalfMinExponent = -14;
constexpr int64_t kHalfSign = 0x8000;
constexpr int64_t kHalfInfinity = 0x7c00;
constexpr int64_t kHalfNan = 0x7e00;
constexpr int64_t kBFloat16Nan = 0x7fc0;

int64_t halfBitsOf(float value) {
  const int64_t sign = std::signbit(value) ? kHalfSign : 0;
  if (!std::isfinite(value)) {
    return sign | (std::isnan(value) ? kHalfNan : kHalfInfinity);
  }
  const int exponent = std::max(std::ilogb(value), kHalfMinExponent);
  const float units = std::nearbyint(std::ldexp(std::abs(value), kHalfFractionBits - exponent));
  // The units include the leading one, which adds to the exponent field, as does a carry.
  const int64_t magnitude =
      (int64_t{exponent - kHalfMinExponent} << kHalfFractionBits) + static_cast<int64_t>(units);
  return sign | std::min(magnitude, kHalfInfinity);
}

double valueOfHalf(int64_t bits) {
  const int64_t magnitude = bits & (kHalfSign - 1);
  const double sign = (bits & kHalfSign) != 0 ? -1.0 : 1.0;
  if (magnitude >= kHalfInfinity) {
    return std::copysign(magnitude == kHalfInfinity ? HUGE_VAL : std::nan(""), sign);
  }
  const int binade = std::max(static_cast<int>(magnitude >> kHalfFractionBits) - 1, 0);
  const auto units = static_cast<double>(magnitude - (int64_t{binade} << kHalfFractionBits));
  return sign * std::ldexp(units, binade + kHalfMinExponent - kHalfFractionBits);
}

int64_t bfloat16BitsOf(float value) {
  if (std::isnan(value)) {
    return kBFloat16Nan;
  }
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t keptIsOdd = (bits >> 16) & 1;
  return (bits + 0x7fff + keptIsOdd) >> 16;
}

/// As x86 does: what does not fit becomes the most negative value.
template <typename Integer>
int64_t truncateTo(double value) {
  constexpr Integer kLowest = std::numeric_limits<Integer>::min();
  constexpr double kMagnitude = -static_cast<double>(kLowest);
  return std::abs(value) < kMagnitude ? static_cast<Integer>(value) : kLowest;
}

}  // namespace

Scalar Scalar::ofInteger(DType dtype, int64_t value) {
  switch (dtype) {
    case DType::Bool:
      return {value != 0 ? 1 : 0};
    case DType::UInt8:
      return {static_cast<uint8_t>(value)};
    case DType::Int8:
      return {static_cast<int8_t>(value)};
    case DType::Int16:
      return {static_cast<int16_t>(value)};
    case DType::Int32:
      return {static_cast<int32_t>(value)};
    case DType::Int64:
    case DType::Index:
      return {value};
    case DType::Float64:
      return ofDouble(dtype, static_cast<double>(value));
    default:
      // Straight to float, since a stop at double would round twice.
      return ofDouble(dtype, static_cast<float>(value));
  }
}

Scalar Scalar::ofDouble(DType dtype, double value) {
  switch (dtype) {
    case DType::Bool:
      return {value != 0 ? 1 : 0};
    case DType::Int8:
    case DType::Int16:
    case DType::Int32:
      return ofInteger(dtype, truncateTo<int32_t>(value));
    case DType::Float16:
      return {halfBitsOf(static_cast<float>(value))};
    case DType::BFloat16:
      return {bfloat16BitsOf(static_cast<float>(value))};
    case DType::Float32:
      return {std::bit_cast<uint32_t>(static_cast<float>(value))};
    case DType::Float64:
      return {std::bit_cast<int64_t>(value)};
    default:
      return ofInteger(dtype, truncateTo<int64_t>(value));
  }
}

double Scalar::toDouble(DType dtype) const {
  switch (dtype) {
    case DType::Float16:
      return valueOfHalf(bits);
    case DType::BFloat16:
      return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16);
    case DType::Float32:
      return std::bit_cast<float>(static_cast<uint32_t>(bits));
    case DType::Float64:
      return std::bit_cast<double>(bits);
    default:
      return static_cast<double>(bits);
  }
}

Scalar Scalar::read(DType dtype, const void* address) {
  int64_t bytes = 0;
  std::memcpy(&bytes, address, byteSize(dtype));
  return isFloat(dtype) ? Scalar{bytes} : ofInteger(dtype, bytes);
}

void Scalar::write(DType dtype, void* address) const {
  std::memcpy(address, &bits, byteSize(dtype));
}

Scalar convert(Scalar value, DType from, DType to) {
  if (from == to) {
    return value;
  }
  return isFloat(from) ? Scalar::ofDouble(to, value.toDouble(from))
                       : Scalar::ofInteger(to, value.bits);
}

}  // namespace fusewire
