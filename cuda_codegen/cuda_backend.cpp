#include "cuda_codegen/cuda_backend.h"

#include "cuda_codegen/driver/loaded_kernel.h"
#include "cuda_codegen/driver/nvrtc.h"

namespace fusewire {
namespace cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int deviceIndex) : device_(Device::at(deviceIndex)) {}

  std::string generate(const Kernel& kernel) const override {
    return nvrtc_.compile(generateCuda(kernel), device_.capability(), kernel.allowContraction);
  }

  std::unique_ptr<CompiledKernel> load(const Kernel& kernel,
                                       const std::string& code) const override {
    return loadKernel(device_, kernel, code);
  }

  std::string identity() const override { return nvrtc_.identityFor(device_.capability()); }

  std::vector<Listing> listings(const Kernel& kernel) const override {
    return {{"cuda", generateCuda(kernel)}};
  }

 private:
  Nvrtc nvrtc_;
  Device& device_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> makeCudaBackend(int deviceIndex) {
  return std::make_unique<cuda::CudaBackend>(deviceIndex);
}

GpuProperties propertiesOf(int deviceIndex) {
  return cuda::Device::at(deviceIndex).properties();
}

std::string compileCuda(const std::string& source, ComputeCapability capability,
                        bool allowContraction) {
  return cuda::Nvrtc().compile(source, capability, allowContraction);
}

}  // namespace fusewire
