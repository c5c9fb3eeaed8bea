#include "fuser/runtime/executors/gpu_streams.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <utility>

#include "cuda_codegen/driver/device.h"
#include "fuser/runtime/conversions.h"

namespace fusewire {

void* currentStream(Device gpu) {
  return c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(toTorch(gpu)).native_handle();
}

void waitForCurrentStream(Device gpu) {
  c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(toTorch(gpu)).synchronize();
}

bool isCapturing(std::span<const Device> gpus) {
  return std::ranges::any_of(gpus, [](Device gpu) {
    void* const stream = currentStream(gpu);
    return stream != nullptr && cuda::Device::at(gpu.index).capturedGraph(stream) != nullptr;
  });
}

void requireContext(Device gpu) {
  thread_local bool hasContext = false;
  if (!std::exchange(hasContext, true)) {
    const cuda::ContextScope scope(cuda::Device::at(gpu.index));
  }
}

void unloadDeadKernels(std::span<const Device> gpus) {
  for (const Device gpu : gpus) {
    if (cuda::Device* const device = cuda::Device::ifOpen(gpu.index)) {
      device->destroyRetiredIfMany();
    }
  }
}

}  // namespace fusewire
