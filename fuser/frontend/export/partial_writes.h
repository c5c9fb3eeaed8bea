#pragma once

// Makes a write to a part of a tensor cost only that part. A decomposed program has a new version
// of the whole tensor for each such write. Here one overwrites the version before it, if nothing
// reads that any more:
//
//     new = select_scatter(cache, x, 0, i)          copy_(select(cache, 0, i), x)
//     y = f(new)                              =>    y = f(cache)

#include <vector>

#include "fuser/frontend/export/graph.h"

namespace fusewire::pt2 {

/// For the versions that lead from the target of one of `writes` to its value, if all of them can
/// lie in the target. That then is its own value.
void writeTargetsInPlace(Graph& graph, std::vector<Write>& writes);

/// For the graph's own tensors, from their second write on. Gradients stay as they were.
void writeLocalsInPlace(Graph& graph);

}  // namespace fusewire::pt2
