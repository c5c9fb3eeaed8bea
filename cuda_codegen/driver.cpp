#include "cuda_codegen/driver.h"

#include "tensorexpr/errors.h"

namespace fusewire::cuda {

Driver::Driver(const SharedLibrary& library) {
  library.resolve(getErrorString, "cuGetErrorString");
  library.resolve(deviceGet, "cuDeviceGet");
  library.resolve(deviceGetAttribute, "cuDeviceGetAttribute");
  library.resolve(primaryContextRetain, "cuDevicePrimaryCtxRetain");
  library.resolve(contextGetCurrent, "cuCtxGetCurrent");
  library.resolve(contextPush, "cuCtxPushCurrent_v2");
  library.resolve(contextPop, "cuCtxPopCurrent_v2");
  library.resolve(contextSynchronize, "cuCtxSynchronize");
  library.resolve(moduleLoad, "cuModuleLoadData");
  library.resolve(moduleGetFunction, "cuModuleGetFunction");
  library.resolve(moduleUnload, "cuModuleUnload");
  library.resolve(streamIsCapturing, "cuStreamIsCapturing");
  library.resolve(launchKernel, "cuLaunchKernel");

  Status (*initialise)(unsigned flags) = nullptr;
  library.resolve(initialise, "cuInit");
  check(initialise(0), "start");
}

void Driver::fail(Status status, const char* action) const {
  const char* cause = nullptr;
  if (getErrorString(status, &cause) != 0) {
    cause = "unknown error";
  }
  throw InternalError(std::string("the CUDA driver could not ") + action + ": " + cause + " (" +
                      std::to_string(status) + ")");
}

}  // namespace fusewire::cuda
