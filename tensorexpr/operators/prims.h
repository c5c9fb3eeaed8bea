#pragma once

#include "tensorexpr/operators/table.h"

namespace fusewire {

/// The operators of the `prims` namespace that PyTorch's decompositions emit.
Operators primOperators();

}  // namespace fusewire
