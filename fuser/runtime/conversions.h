#pragma once

// Between Fusewire's types and torch's.

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include "tensorexpr/lowering/call.h"

namespace fusewire {

inline c10::ScalarType toTorch(DType dtype) {
  return static_cast<c10::ScalarType>(scalarTypeOf(dtype));
}

inline std::optional<DType> fromTorch(c10::ScalarType type) {
  return dtypeOfScalarType(static_cast<int64_t>(type));
}

inline c10::Device toTorch(Device device) {
  return {device.isCpu() ? c10::kCPU : c10::kCUDA, static_cast<c10::DeviceIndex>(device.index)};
}

/// For the CPU, or one CUDA device.
inline Device fromTorch(c10::Device device) {
  return device.is_cpu() ? Device{} : Device{Device::Kind::Cuda, device.index()};
}

}  // namespace fusewire
