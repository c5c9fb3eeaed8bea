#pragma once

// How one CPU thread runs its share of a scatter. See scatter.h.

#include "loopnest/analysis/reduction_nest.h"
#include "loopnest/target.h"
#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// Makes one loop of the `rows` from `first` on. Returns their variables' values.
ExprMap joinLoops(std::vector<For>& rows, size_t first);

/// Runs the rows of `nest` in order, with plain stores for its atomic ones. If `isOwn` is defined,
/// it leaves out the rows for which that is false.
Stmt scheduleUpdates(const ReductionNest& nest, const Expr& isOwn, const Target& target,
                     const Assumptions& assume);

}  // namespace fusewire
