#pragma once

#include <vector>

#include "cuda_codegen/cuda_backend.h"
#include "cuda_codegen/driver.h"
#include "tensorexpr/mutex.h"

namespace fusewire::cuda {

/// A GPU and its primary context. It lives until the process ends, and is safe to use from many
/// threads at once.
class Device {
 public:
  /// Throws an `InternalError` if the driver or the device is missing.
  static Device& at(int index);
  /// Null unless `at` has opened it.
  static Device* ifOpen(int index);

  Device(const Driver& driver, int index);

  const Driver& driver() const { return driver_; }
  Context context() const { return context_; }
  ComputeCapability capability() const { return capability_; }

  /// `image` is a cubin or PTX.
  Module load(const std::string& image);

  /// Gives up a module whose launches may still be queued.
  ///
  /// Unloading it here would mean waiting for the device, which breaks a graph capture in progress,
  /// and would call the driver while the process exits. So they are unloaded later, many at once.
  void retire(Module module);
  /// It may wait for the device, so the caller must not be capturing.
  void unloadRetiredIfMany();

  /// Whether a CUDA graph is being captured on this `CUstream`.
  bool isCapturing(void* stream) const;

 private:
  Driver driver_;
  Context context_ = nullptr;
  ComputeCapability capability_;
  Mutex mutex_;
  std::vector<Module> retired_;
};

/// While it lives, this thread's calls of the driver do not break another thread's graph capture.
class RelaxedCaptureScope {
 public:
  explicit RelaxedCaptureScope(const Driver& driver);
  ~RelaxedCaptureScope();
  RelaxedCaptureScope(const RelaxedCaptureScope&) = delete;
  RelaxedCaptureScope& operator=(const RelaxedCaptureScope&) = delete;

 private:
  static constexpr int kRelaxed = 2;  // Of `CUstreamCaptureMode`.

  const Driver& driver_;
  int otherMode_ = kRelaxed;
};

/// Makes a device's context current while it lives. It then restores the thread's own, from which
/// torch takes its current device.
class ContextScope {
 public:
  explicit ContextScope(const Device& device);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  const Driver& driver_;
  bool pushed_ = false;
};

}  // namespace fusewire::cuda
