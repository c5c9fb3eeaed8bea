#pragma once

// What a model that owns its weights can do once, as it loads. No constant of the graph may be one
// that `findChangeable` finds.

#include "fuser/frontend/export/graph.h"
#include "fuser/support/options.h"

namespace fusewire::pt2 {

/// Replaces calls on constants by their results, and lets go of the constants that are then unused.
/// Views stay calls: they cost a plan nothing, while a second tensor on a weight's memory would
/// keep that from being private.
void foldConstants(Graph& graph);

/// Scales the weights of each convolution that only a batch norm in inference reads, and drops
/// that.
void foldBatchNorms(Graph& graph);

/// On a GPU, makes one linear layer of those that share an input, as freezing does.
void joinSiblingLinears(Graph& graph, const Options& options);

}  // namespace fusewire::pt2
