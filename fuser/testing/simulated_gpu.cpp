#include "fuser/testing/simulated_gpu.h"

#include "cuda_codegen/driver/library_lookup.h"
#include "tensorexpr/interpreter/interpreter.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

class NvrtcThenInterpreter final : public Backend {
 public:
  std::string generate(const Kernel& kernel) const override {
    return compileCuda(generateCuda(kernel), kSimulatedGpu.capability, kernel.allowContraction);
  }

  std::unique_ptr<CompiledKernel> load(const Kernel& kernel,
                                       const std::string& /*code*/) const override {
    return interpreter_->compile(kernel);
  }

  std::string identity() const override { return ""; }

  std::vector<Listing> listings(const Kernel& kernel) const override {
    return {{"cuda", generateCuda(kernel)}};
  }

 private:
  std::unique_ptr<Backend> interpreter_ = makeInterpreter();
};

}  // namespace

std::unique_ptr<Backend> makeNvrtcThenInterpreter() {
  return std::make_unique<NvrtcThenInterpreter>();
}

bool hasNvrtc() {
  try {
    cuda::findNvrtc();
    return true;
  } catch (const InternalError&) {
    return false;
  }
}

}  // namespace fusewire
