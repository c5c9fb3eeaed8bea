#pragma once

#include <torch/csrc/jit/ir/alias_analysis.h>

#include "passes/runs.h"

namespace fusewire {

/// Replaces the nodes of `run` by one group node, of the pure kind where that is true. Constants
/// are copied into the group, except `exposedConstants`, which become inputs. The runs of one block
/// must be outlined in order.
void outline(const Run& run, const torch::jit::ValueSet& exposedConstants);

}  // namespace fusewire
