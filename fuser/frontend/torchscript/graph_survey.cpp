#include "fuser/frontend/torchscript/graph_survey.h"

#include "fuser/frontend/torchscript/node_reader.h"
#include "fuser/frontend/torchscript/source_lines.h"
#include "passes/nodes.h"

namespace fusewire {
namespace {

using torch::jit::Node;

/// Whether the pass would have made a group of `node` and the fusible nodes beside it.
bool deservesGroup(const Node* node, const Options& options) {
  int work = 0;
  // Counts the work of `other`, and returns whether to look beyond it.
  const auto tally = [&](const Node* other) {
    const NodeRole role = isConstantNode(other) ? NodeRole::Free : roleOf(other, options);
    if (role == NodeRole::Composite) {
      work += options.minGroupSize;
    } else if (role == NodeRole::Work) {
      ++work;
    }
    return role != NodeRole::Unfusible && work < options.minGroupSize;
  };
  const Node* const end = node->owningBlock()->return_node();
  const Node* later = node;
  while (later != end && tally(later)) {
    later = later->next();
  }
  const Node* earlier = node->prev();
  while (earlier != end && tally(earlier)) {
    earlier = earlier->prev();
  }
  return work >= options.minGroupSize;
}

std::string whyOutsideGroups(const Node* node, const Options& options) {
  if (!worksOnTensors(node, options)) {
    return "";
  }
  if (roleOf(node, options) == NodeRole::Unfusible) {
    return whyUnfusible(node, options);
  }
  return deservesGroup(node, options) ? "TorchScript did not offer it to Fusewire"
                                      : "it has no neighbour to fuse with";
}

bool mayBeSkipped(const Node* node) {
  const torch::jit::Operator* op = node->maybeOperator();
  return node->owningBlock()->owningNode() != nullptr && op != nullptr && op->isC10Op();
}

}  // namespace

bool worksOnTensors(const Node* node, const Options& options) {
  const c10::Symbol kind = node->kind();
  const bool isBookkeeping = kind.is_prim() && kind != c10::prim::PythonOp &&
                             kind != c10::prim::CallMethod && kind != c10::prim::TensorExprGroup;
  return !isBookkeeping && !isGroupNode(node) && involvesTensors(node) &&
         roleOf(node, options) != NodeRole::Free;
}

void GraphSurvey::add(const std::shared_ptr<torch::jit::Graph>& graph) {
  if (!graphs_.insert(graph).second) {
    return;
  }
  for (const torch::jit::Value* input : graph->inputs()) {
    if (holdsTensors(input->type()) && !input->type()->is_module()) {
      producers_[input] = {operators_.size()};
      operators_.push_back({.name = input->debugNameBase(), .isInput = true});
    }
  }
  addBlock(graph->block(), std::nullopt);
}

std::optional<GraphSurvey::OperatorId> GraphSurvey::idOf(const Node* node) const {
  const auto found = ids_.find(node);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<size_t> GraphSurvey::groupOf(const torch::jit::Graph& subgraph) const {
  const auto found = groups_.find(&subgraph);
  return found == groups_.end() ? std::nullopt : std::optional(found->second);
}

void GraphSurvey::addBlock(torch::jit::Block* block, std::optional<size_t> group) {
  for (Node* node : block->nodes()) {
    if (isGroupNode(node)) {
      addGroup(node);
    } else if (!isConstantNode(node)) {
      addNode(node, group);
    }
  }
}

void GraphSurvey::addGroup(Node* node) {
  const std::shared_ptr<torch::jit::Graph>& subgraph = node->g(c10::attr::Subgraph);
  graphs_.insert(subgraph);
  const size_t group = groups_.emplace(subgraph.get(), groups_.size()).first->second;
  for (size_t position = 0; position < node->inputs().size(); ++position) {
    producers_[subgraph->inputs()[position]] = producersOf(node->inputs()[position]);
  }
  addBlock(subgraph->block(), group);
  for (size_t position = 0; position < node->outputs().size(); ++position) {
    producers_[node->output(position)] = producersOf(subgraph->outputs()[position]);
  }
}

/// A node with blocks comes after those in them, and stands for what they return.
void GraphSurvey::addNode(Node* node, std::optional<size_t> group) {
  std::vector<OperatorId> producers = producersOf(node->inputs());
  for (torch::jit::Block* block : node->blocks()) {
    for (const torch::jit::Value* parameter : block->inputs()) {
      producers_[parameter] = producersOf(node->inputs());
    }
    addBlock(block, group);
    std::ranges::copy(producersOf(block->outputs()), std::back_inserter(producers));
  }
  ids_.emplace(node, operators_.size());
  for (const torch::jit::Value* output : node->outputs()) {
    producers_[output] = {operators_.size()};
  }
  operators_.push_back({.name = node->kind().toQualString(),
                        .sources = sourceLinesOf(node),
                        .producers = std::move(producers),
                        .group = group,
                        .whyOutside = group ? "" : whyOutsideGroups(node, currentOptions()),
                        .mayBeSkipped = mayBeSkipped(node)});
}

std::vector<GraphSurvey::OperatorId> GraphSurvey::producersOf(
    c10::ArrayRef<torch::jit::Value*> values) const {
  std::vector<OperatorId> all;
  for (const torch::jit::Value* value : values) {
    const auto found = producers_.find(value);
    if (found != producers_.end() && holdsTensors(value->type())) {
      all.insert(all.end(), found->second.begin(), found->second.end());
    }
  }
  return all;
}

}  // namespace fusewire
