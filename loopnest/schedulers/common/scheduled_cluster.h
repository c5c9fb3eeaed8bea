#pragma once

#include <vector>

#include "loopnest/transforms/precompute.h"
#include "tensorexpr/ir/builders.h"

namespace fusewire {

/// What a scheduler makes of a cluster's nests.
struct ScheduledCluster {
  struct Variant {
    Expr condition;  ///< Uniform.
    Stmt body;       ///< Over flat buffers.
  };
  /// One kernel. Each call runs the first variant whose condition holds, if any.
  using Variants = std::vector<Variant>;

  std::vector<Variants> kernels;
  std::vector<Scratch> scratch;  ///< To come from the workspace.

  /// Adds the kernels of `later`, for the calls in which `condition` holds.
  void append(const ScheduledCluster& later, const Expr& condition = boolConstant(true));
};

}  // namespace fusewire
