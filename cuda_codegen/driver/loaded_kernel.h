#pragma once

#include <memory>
#include <string>

#include "cuda_codegen/driver/device.h"

namespace fusewire::cuda {

/// Loads `image`, the compiled form of `kernel`. Running the result takes no lock, allocates
/// nothing outside a capture, and leaves the calling thread on the device that it was on.
std::unique_ptr<CompiledKernel> loadKernel(Device& device, const Kernel& kernel,
                                           const std::string& image);

}  // namespace fusewire::cuda
