#pragma once

#include <memory>

#include "fuser/options.h"
#include "tensorexpr/backend.h"

namespace fusewire {

/// A kernel that all plans with the same scheduled IR share.
struct SharedKernel {
  Kernel kernel;
  const Backend* backend = nullptr;
  std::unique_ptr<CompiledKernel> compiled;
};

/// Compiles `kernel`, unless a living plan has it or it was among the last to be compiled. Threads
/// compile different kernels at once, and wait for one another over the same one.
std::shared_ptr<const SharedKernel> findOrCompile(const Kernel& kernel, const Backend& backend,
                                                  const Options& options);

}  // namespace fusewire
