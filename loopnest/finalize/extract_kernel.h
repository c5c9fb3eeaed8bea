#pragma once

#include <string>
#include <vector>

#include "tensorexpr/ir/kernel.h"

namespace fusewire {

/// A kernel with what a plan passes to it.
struct KernelCall {
  Kernel kernel;
  std::vector<std::string> buffers;  ///< The plan's names.
  Exprs scalars;                     ///< In terms of the plan's symbols.
};

/// Closes a scheduled statement into a kernel. Each largest uniform expression becomes a parameter,
/// which the host computes. Everything is renamed in order of use, so that the same work gives the
/// same kernel in any graph.
KernelCall extractKernel(const Stmt& body);

}  // namespace fusewire
