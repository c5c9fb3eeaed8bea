#pragma once

#include "loopnest/transforms/legality.h"

namespace fusewire {

/// Makes one loop of the outermost `depth` of a perfect nest. Their extents must be uniform.
///
///     for i < n:          for i_flat < n * m:
///       for j < m:   ->     f(i_flat / m, i_flat % m)
///         f(i, j)
Stmt flatten(const Stmt& nest, size_t depth = 2);

}  // namespace fusewire
