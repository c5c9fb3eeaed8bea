#pragma once

// The GPU back end. It links nothing from CUDA: the driver and NVRTC are opened when first needed.

#include <memory>
#include <string>

#include "tensorexpr/backend.h"

namespace fusewire {

/// Compiles GPU kernels for one device, and launches them in the context that torch would.
/// Throws an `InternalError` that names the cause and a remedy if the driver or NVRTC is missing.
std::unique_ptr<Backend> makeCudaBackend(int deviceIndex);

/// CUDA C that includes no header. Its one `extern "C"` function takes the buffers, then the
/// scalars.
std::string generateCuda(const Kernel& kernel);

struct ComputeCapability {
  int major = 0;
  int minor = 0;
};

struct GpuProperties {
  ComputeCapability capability;
  int multiprocessors = 0;
  int threadsPerMultiprocessor = 0;
  int sharedBytesPerBlock = 0;
};

/// Throws as `makeCudaBackend` does.
GpuProperties propertiesOf(int deviceIndex);

/// A cubin, or PTX for a device that this NVRTC does not know. It needs no driver and no GPU.
std::string compileCuda(const std::string& source, ComputeCapability capability,
                        bool allowContraction);

}  // namespace fusewire
