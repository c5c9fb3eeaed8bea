#pragma once

#include "fuser/frontend/export/graph.h"

namespace fusewire::pt2 {

/// Puts back the operators that `run_decompositions` spells out in a slower form: attention,
/// `select_scatter`, views, and the product of a batch and one matrix. `results` are all the values
/// that outlive the graph.
void recompose(Graph& graph, const Ids& results);

}  // namespace fusewire::pt2
