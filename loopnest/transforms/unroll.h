#pragma once

#include "loopnest/transforms/legality.h"

namespace fusewire {

/// The extent must be a constant, at most 64.
///
///     for i < 2:        f(0)
///       f(i)       ->   f(1)
Stmt unroll(const Stmt& stmt);

}  // namespace fusewire
