#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <memory>
#include <unordered_map>
#include <unordered_set>

#include "fuser/explain/explanation.h"

namespace fusewire {

/// Lists the nodes of optimised graphs, those within their groups included.
class GraphSurvey {
 public:
  using OperatorId = Explanation::OperatorId;

  /// Does nothing for a graph that it has seen, as a whole or as a group.
  void add(const std::shared_ptr<torch::jit::Graph>& graph);

  std::optional<OperatorId> idOf(const torch::jit::Node* node) const;
  std::optional<size_t> groupOf(const torch::jit::Graph& subgraph) const;

  const std::vector<Explanation::Operator>& operators() const { return operators_; }

 private:
  void addBlock(torch::jit::Block* block, std::optional<size_t> group);
  void addGroup(torch::jit::Node* node);
  void addNode(torch::jit::Node* node, std::optional<size_t> group);
  /// Of the tensors in `values`.
  std::vector<OperatorId> producersOf(c10::ArrayRef<torch::jit::Value*> values) const;

  std::vector<Explanation::Operator> operators_;
  std::unordered_set<std::shared_ptr<torch::jit::Graph>> graphs_;  ///< Keeps addresses distinct.
  std::unordered_map<const torch::jit::Graph*, size_t> groups_;
  std::unordered_map<const torch::jit::Node*, OperatorId> ids_;
  std::unordered_map<const torch::jit::Value*, std::vector<OperatorId>> producers_;
};

/// Whether `node` is an operator that takes or returns tensors, and no mere view.
bool worksOnTensors(const torch::jit::Node* node, const Options& options);

}  // namespace fusewire
