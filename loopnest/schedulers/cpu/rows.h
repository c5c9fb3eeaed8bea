#pragma once

// The two ways in which a CPU thread takes whole rows of a canonical reduction nest.

#include <string>

#include "loopnest/analysis/reduction_nest.h"
#include "loopnest/target.h"
#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

struct CpuRowOptions {
  Target target;
  /// No row that this code runs is longer.
  int64_t maxLength = INT64_MAX;
  std::string name;  ///< For local memory.
};

/// One row at a time, with vectors along it: several accumulators, which are combined at its end.
/// What later passes need of earlier ones stays in cache. Costly work on the results of short rows
/// runs in vectors across them.
Stmt scheduleInnerReduction(const ReductionNest& nest, const CpuRowOptions& options,
                            const Assumptions& assume);

/// What that does inside its row loops.
Stmt scheduleOneRow(const ReductionNest& nest, const CpuRowOptions& options);

/// A strip of neighbouring rows at a time, with one lane for each.
Stmt scheduleOuterReduction(const ReductionNest& nest, const CpuRowOptions& options,
                            const Assumptions& assume);

}  // namespace fusewire
