#pragma once

#include "fuser/frontend/export/graph_writer.h"
#include "fuser/frontend/export/recomposition/patterns.h"

namespace fusewire::pt2 {

/// If `node` ends a decomposed `scaled_dot_product_attention`, writes calls whose last gives its
/// result. Attention that the model spells out itself has a plain softmax, and stays as it is.
bool recomposeAttention(const Node& node, Matcher& matcher, GraphWriter& writer);

}  // namespace fusewire::pt2
