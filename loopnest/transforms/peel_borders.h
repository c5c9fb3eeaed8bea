#pragma once

#include <optional>

#include "loopnest/transforms/legality.h"
#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// Three loops, of which any may be empty.
struct PeeledLoop {
  Stmt before;
  Stmt interior;
  Stmt after;
};

/// Splits off the iterations in which an address is clamped, so that those between them read at a
/// constant stride. Nothing if no address in the loop is clamped.
///
///     for i < n:                  for i < 1:
///       f(x[max(i - 1, 0)])   ->    f(x[max(i - 1, 0)])
///                                 for i < n - 1:
///                                   f(x[i])
///
/// A clamp is a minimum, maximum or comparison of a uniform index with a multiple of `i`, or of
/// `(i + c) / d`. In the interior each has the outcome that it has half way through the loop.
///
/// Where the bounds are constants, the interior starts at a multiple of `alignment` and is a whole
/// number of those long.
std::optional<PeeledLoop> peelBorders(const Stmt& stmt, int64_t alignment,
                                      const Assumptions& assume);

}  // namespace fusewire
