#include "cuda_codegen/driver.h"

#include "tensorexpr/errors.h"

namespace fusewire::cuda {

Driver Driver::start(const SharedLibrary& library) {
  Driver driver;
  library.resolve(driver.getErrorString, "cuGetErrorString");
  library.resolve(driver.deviceGet, "cuDeviceGet");
  library.resolve(driver.deviceGetAttribute, "cuDeviceGetAttribute");
  library.resolve(driver.primaryContextRetain, "cuDevicePrimaryCtxRetain");
  library.resolve(driver.contextGetCurrent, "cuCtxGetCurrent");
  library.resolve(driver.contextPush, "cuCtxPushCurrent_v2");
  library.resolve(driver.contextPop, "cuCtxPopCurrent_v2");
  library.resolve(driver.contextSynchronize, "cuCtxSynchronize");
  library.resolve(driver.moduleLoad, "cuModuleLoadData");
  library.resolve(driver.moduleGetFunction, "cuModuleGetFunction");
  library.resolve(driver.moduleUnload, "cuModuleUnload");
  library.resolve(driver.streamIsCapturing, "cuStreamIsCapturing");
  library.resolve(driver.exchangeCaptureMode, "cuThreadExchangeStreamCaptureMode");
  library.resolve(driver.launchKernel, "cuLaunchKernel");

  Status (*initialise)(unsigned flags) = nullptr;
  library.resolve(initialise, "cuInit");
  driver.check(initialise(0), "start");
  return driver;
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
