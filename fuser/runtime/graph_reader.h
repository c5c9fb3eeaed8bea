#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <memory>
#include <vector>

#include "fuser/options.h"
#include "fuser/planning/program.h"
#include "passes/fuse_graph.h"

namespace fusewire {

/// A graph as a `Program`, with the way back.
struct Subgraph {
  std::shared_ptr<torch::jit::Graph> graph;
  Program program;
  std::vector<torch::jit::Node*> nodes;    ///< By instruction.
  std::vector<torch::jit::Value*> values;  ///< By `ValueId`.
  std::vector<c10::IValue> constants;
};

/// Takes any graph. Nothing may change it afterwards.
Subgraph readGraph(std::shared_ptr<torch::jit::Graph> graph, const Options& options);

/// By the lowering table.
NodeRole roleOf(const torch::jit::Node* node, const Options& options);

}  // namespace fusewire
