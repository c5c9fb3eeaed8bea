#pragma once

// The part of the CUDA driver API that Fusewire calls, declared here so that building needs no
// CUDA header.

#include "cuda_codegen/shared_library.h"

namespace fusewire::cuda {

// The driver's opaque handles.
using Context = struct ContextState*;
using Module = struct ModuleState*;
using Function = struct FunctionState*;

struct Driver {
  using Status = int;

  /// Initialises the driver, or throws an `InternalError`.
  static Driver start(const SharedLibrary& library);

  /// Throws an `InternalError` that names `action`, unless `status` is success.
  void check(Status status, const char* action) const {
    if (status != 0) {
      fail(status, action);
    }
  }
  [[noreturn]] void fail(Status status, const char* action) const;

  Status (*getErrorString)(Status, const char**) = nullptr;
  Status (*deviceGet)(int* device, int index) = nullptr;
  Status (*deviceGetAttribute)(int* value, int attribute, int device) = nullptr;
  Status (*primaryContextRetain)(Context*, int device) = nullptr;
  Status (*contextGetCurrent)(Context*) = nullptr;
  Status (*contextPush)(Context) = nullptr;
  Status (*contextPop)(Context*) = nullptr;
  Status (*contextSynchronize)() = nullptr;
  Status (*moduleLoad)(Module*, const void* image) = nullptr;
  Status (*moduleGetFunction)(Function*, Module, const char* name) = nullptr;
  Status (*moduleUnload)(Module) = nullptr;
  Status (*streamIsCapturing)(void* stream, int* captureStatus) = nullptr;
  Status (*exchangeCaptureMode)(int* mode) = nullptr;
  Status (*launchKernel)(Function, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX,
                         unsigned blockY, unsigned blockZ, unsigned sharedBytes, void* stream,
                         const void* const* parameters, void** extra) = nullptr;
};

}  // namespace fusewire::cuda
