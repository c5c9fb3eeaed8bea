#pragma once

#include <optional>
#include <vector>

#include "loopnest/analysis/nest.h"
#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// Values that depend on only some loops of a nest, and are worth computing once, ahead of it.
struct Broadcast {
  Exprs values;
  std::vector<size_t> depths;  ///< Of those loops.
};

/// One such set in a canonical nest. What is invariant in a long innermost loop is left alone,
/// since the back end computes that once a row.
std::optional<Broadcast> findBroadcast(const Nest& nest, const Assumptions& assume);

}  // namespace fusewire
