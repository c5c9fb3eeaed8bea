#pragma once

#include <mutex>
#include <vector>

#include "cuda_codegen/cuda_backend.h"
#include "cuda_codegen/driver.h"

namespace fusewire::cuda {

/// A GPU and its primary context. It lives until the process ends, and is safe to use from many
/// threads at once.
class Device {
 public:
  /// Throws an `InternalError` if the driver or the device is missing.
  static Device& at(int index);

  Device(const Driver& driver, int index);

  const Driver& driver() const { return driver_; }
  Context context() const { return context_; }
  ComputeCapability capability() const { return capability_; }

  /// `image` is a cubin or PTX.
  Module load(const std::vector<char>& image);

  /// Gives up a module whose launches may still be queued.
  ///
  /// Unloading it here would mean waiting for the device, which breaks a graph capture in progress,
  /// and would call the driver while the process exits. So `load` unloads them, many at a time.
  void retire(Module module);

 private:
  void unloadRetiredIfMany();

  Driver driver_;
  Context context_ = nullptr;
  ComputeCapability capability_;
  std::mutex mutex_;
  std::vector<Module> retired_;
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
