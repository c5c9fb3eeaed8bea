#pragma once

#include <span>

#include "loopnest/analysis/nest.h"
#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// Enough iterations to share evenly among the threads of a large machine.
constexpr int64_t kEnoughTasks = 256;
/// A task of fewer elements would notice the divisions that find its place.
constexpr int64_t kMinTaskElements = 1024;

/// The least work for a thread, as cost times elements: about 3 microseconds, which is what it
/// takes to start and join one.
constexpr int64_t kGrainWork = 1 << 18;

/// The cost of computing and storing `values` for one element, with that of its accesses.
int64_t workOf(const Exprs& values);

/// Puts `body` in the outermost `depth` of `loops`, and makes a parallel loop of as many of those
/// as it takes. `body` does the work of the other loops, which is `elementWork` at each point.
/// Each thread first has to fetch `freshBytes` that another has just written.
Stmt shareAmongThreads(std::span<const For> loops, size_t depth, const Stmt& body,
                       const Exprs& elementWork, const Assumptions& assume, int64_t freshBytes = 0);

/// `scheduled` do not conflict with one another. Neighbours that share a buffer and the extent of
/// their outermost loop then share that loop, so the pieces of a `cat` pass over memory once.
Stmts joinOuterLoops(const Stmts& scheduled);

}  // namespace fusewire
