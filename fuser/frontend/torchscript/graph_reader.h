#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "fuser/program/program.h"
#include "fuser/support/options.h"

namespace fusewire {

/// A graph as a `Program`, with the way back.
struct Subgraph {
  std::shared_ptr<torch::jit::Graph> graph;
  /// The background may still be planning with it when the group is gone.
  std::shared_ptr<Program> program = std::make_shared<Program>();
  /// By instruction. For one that ends a block, or stands for all of it, the block's return.
  std::vector<torch::jit::Node*> nodes;
  std::vector<torch::jit::Value*> values;  ///< By `ValueId`.
  std::unordered_map<const torch::jit::Value*, ValueId> ids;
  std::vector<c10::IValue> constants;
  std::unordered_set<std::string> attributeNames;  ///< Those that instructions read.
  /// Whether an instruction asks if a value is another, which may be a literal but is not `None`.
  bool comparesIdentities = false;
  /// Each node that is decomposed has its own copy.
  std::unordered_map<const torch::jit::Node*, std::shared_ptr<torch::jit::Graph>> definitions;
};

/// Takes any graph. Nothing may change it afterwards.
Subgraph readGraph(std::shared_ptr<torch::jit::Graph> graph, const Options& options);

}  // namespace fusewire
