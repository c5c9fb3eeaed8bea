#pragma once

// What every schedule of a reduction starts from.

#include <optional>

#include "loopnest/analysis/reduction_nest.h"
#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// Over flat buffers, with the rows and the columns each as `canonicalize` leaves a nest. The
/// columns of a scan or a sort stay as they are, and with `keepsRows` the rows do.
ReductionNest canonicalize(ReductionNest nest, const Assumptions& assume, bool keepsRows = false);

/// Whether neighbouring rows, rather than neighbouring columns, should share a vector.
bool isOuterReduction(const ReductionNest& nest, const Assumptions& assume);

/// Whether the innermost columns are a few neighbours in memory, with the rows next and other
/// columns outside those, as in a channels-last group norm. Factoring them gives an outer
/// reduction.
bool hasShortColumnsInsideRows(const ReductionNest& nest, const Assumptions& assume);

/// The loads and stores that change along a row.
std::vector<Access> accessesAlongRow(const ReductionNest& nest);

}  // namespace fusewire
