#pragma once

// A very short loop, as over the channels of pixels or the coordinates of points, would leave most
// of a CPU's lanes idle. These find another loop of a canonical reduction nest for its vectors.

#include "loopnest/analysis/reduction_nest.h"
#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// Whether the innermost rows are that few, and vectors along the columns serve better.
bool hasFewInterleavedRows(const ReductionNest& nest);

/// If the innermost columns are that few, the nearest long loop of columns takes their place,
/// unless its gathers would outweigh the work.
ReductionNest withLongColumnsInnermost(ReductionNest nest, const Assumptions& assume);

/// Likewise for the rows. These never gather, since each lane would take a cache line of its own.
ReductionNest withLongRowsInnermost(ReductionNest nest, const Assumptions& assume);

}  // namespace fusewire
