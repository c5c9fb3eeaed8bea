#pragma once

#include <vector>

#include "loopnest/transforms/precompute.h"

namespace fusewire {

/// What a scheduler makes of a group's nests.
struct ScheduledGroup {
  struct Variant {
    Expr condition;  ///< Uniform.
    Stmt body;       ///< Over flat buffers.
  };
  /// One kernel. Each call runs the first variant whose condition holds; the last one's always
  /// does.
  using Variants = std::vector<Variant>;

  std::vector<Variants> kernels;
  std::vector<Scratch> scratch;  ///< To come from the workspace.
};

}  // namespace fusewire
