#pragma once

// When one run in ATen of all that is left costs less than refusing node after node.

#include "fuser/specialize/guard_sources.h"
#include "fuser/support/options.h"

namespace fusewire {

/// Whether some tensor needs a gradient. So, then, does all that is computed from it.
bool needsGradient(const Signature& signature);

/// For a call whose first instructions were refused: whether it needs a gradient, or has tensors
/// and only such as ATen must handle. If so, `call` may have read more to find that out.
bool suitsOnlyAten(const Program& program, size_t begin, CallReader& call, const Options& options);

}  // namespace fusewire
