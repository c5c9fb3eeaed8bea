#pragma once

#include <memory>
#include <vector>

#include "fuser/support/options.h"
#include "tensorexpr/backend.h"

namespace fusewire {

/// A kernel that all plans with the same scheduled IR share.
struct SharedKernel {
  Kernel kernel;
  const Backend* backend = nullptr;
  std::unique_ptr<CompiledKernel> compiled;
};

struct KernelRequest {
  const Kernel* kernel;
  const Backend* backend;
};

/// Compiles each kernel, unless a living plan has it, it was among the last to be compiled, or it
/// is on disk.
/// Different kernels compile side by side, and threads wait for one another over the same one.
std::vector<std::shared_ptr<const SharedKernel>> findOrCompile(
    const std::vector<KernelRequest>& requests, const Options& options);

}  // namespace fusewire
