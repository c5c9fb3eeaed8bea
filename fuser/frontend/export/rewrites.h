#pragma once

// Undoing what export has made of the model's own code.

#include <vector>

#include "fuser/frontend/export/graph.h"

namespace fusewire::pt2 {

/// Makes the graph do `writes` itself. An operator that it calls on a copy gets the original
/// instead, where nothing needs the old contents:
///
///     copy = clone(cache)                   append(cache, x)
///     append(copy, x)               =>
///     write copy to cache
void addWrites(Graph& graph, std::vector<Write> writes);

/// Turns `view` into `reshape`, unless the difference could show. Export leaves out each
/// `contiguous` that did nothing to the example, so a `view` would fail on inputs with other
/// strides, or after a kernel of another device.
void relaxViews(Graph& graph);

}  // namespace fusewire::pt2
