#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include "fuser/options.h"
#include "fuser/planning/program.h"
#include "passes/fuse_graph.h"

namespace fusewire {

/// What `node` does, without its values or any positions.
Instruction readNode(const torch::jit::Node* node, const Options& options);

/// By the lowering table.
NodeRole roleOf(const torch::jit::Node* node, const Options& options);

}  // namespace fusewire
