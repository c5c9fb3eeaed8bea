#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <memory>
#include <unordered_map>
#include <vector>

#include "fuser/program/program.h"

namespace fusewire {

/// The way back from a program to the graph that it was read from.
struct Subgraph {
  std::shared_ptr<torch::jit::Graph> graph;
  std::shared_ptr<const Program> program;
  /// By instruction. For the exit of a region, the block's return. Null within a definition.
  std::vector<torch::jit::Node*> nodes;
  std::vector<torch::jit::Value*> values;  ///< By `ValueId`, likewise.
  std::unordered_map<const torch::jit::Value*, ValueId> ids;
};

}  // namespace fusewire
