#include "fuser/frontend/torchscript/graph_survey.h"

#include "fuser/frontend/torchscript/node_reader.h"
#include "fuser/frontend/torchscript/source_lines.h"
#include "fuser/runtime/schemas.h"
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

/// For a branch or a loop.
std::string whyBlocksAreOutside(Node* node, const Options& options) {
  for (const Node* inner : withNestedNodes(node)) {
    if (inner->blocks().empty() && !isConstantNode(inner) && !isGroupNode(inner) &&
        roleOf(inner, options) == NodeRole::Unfusible) {
      return std::string(inner->kind().toQualString()) + " within it does not fuse";
    }
  }
  return "no plan can hold it, so TorchScript runs it";
}

std::string whyOutsideGroups(Node* node, const Options& options) {
  if (roleOf(node, options) != NodeRole::Unfusible) {
    return deservesGroup(node, options) ? "TorchScript did not offer it to Fusewire"
                                        : kHasNoNeighbour;
  }
  return node->blocks().empty() ? whyUnfusible(node, options) : whyBlocksAreOutside(node, options);
}

class GraphWalk {
 public:
  GraphWalk(const GroupModules& groups, Survey& survey) : groups_(&groups), survey_(&survey) {}

  void addGraph(torch::jit::Graph& graph) {
    for (const torch::jit::Value* input : graph.inputs()) {
      if (holdsTensors(input->type()) && !input->type()->is_module()) {
        producers_[input] = survey_->addInput(input->debugNameBase());
      }
    }
    addBlock(graph.block());
  }

 private:
  void addBlock(torch::jit::Block* block) {
    const size_t id = survey_->addBlock();
    for (Node* node : block->nodes()) {
      const auto group =
          isGroupNode(node) ? groups_->find(node->g(c10::attr::Subgraph).get()) : groups_->end();
      if (group != groups_->end()) {
        addGroup(node, *group->second, id);
      } else if (!isConstantNode(node)) {
        addNode(node, id);
      }
    }
  }

  void addGroup(Node* node, const Module& module, size_t blockId) {
    std::vector<Survey::Producers> inputs;
    for (torch::jit::Value* input : node->inputs()) {
      inputs.push_back(producersOf(input));
    }
    const std::vector<Survey::Producers> outputs =
        survey_->addProgram(module, std::move(inputs), blockId);
    for (size_t position = 0; position < outputs.size(); ++position) {
      producers_[node->output(position)] = outputs[position];
    }
  }

  /// A node with blocks comes after those in them, and stands for what they return.
  void addNode(Node* node, size_t blockId) {
    Survey::Producers producers = producersOf(node->inputs());
    for (torch::jit::Block* block : node->blocks()) {
      for (const torch::jit::Value* parameter : block->inputs()) {
        producers_[parameter] = producersOf(node->inputs());
      }
      addBlock(block);
      std::ranges::copy(producersOf(block->outputs()), std::back_inserter(producers));
    }
    const Survey::OperatorId id =
        survey_->add({.name = node->kind().toQualString(),
                      .sources = sourceLinesOf(node),
                      .producers = std::move(producers),
                      .block = blockId,
                      .whyOutside = whyOutsideGroups(node, options_),
                      .isFusible = roleOf(node, options_) != NodeRole::Unfusible});
    for (const torch::jit::Value* output : node->outputs()) {
      producers_[output] = {id};
    }
  }

  /// Of the tensors in `values`.
  Survey::Producers producersOf(c10::ArrayRef<torch::jit::Value*> values) const {
    Survey::Producers all;
    for (const torch::jit::Value* value : values) {
      const auto found = producers_.find(value);
      if (found != producers_.end() && holdsTensors(value->type())) {
        all.insert(all.end(), found->second.begin(), found->second.end());
      }
    }
    return all;
  }

  const GroupModules* groups_;
  Survey* survey_;
  Options options_ = currentOptions();
  std::unordered_map<const torch::jit::Value*, Survey::Producers> producers_;
};

}  // namespace

void surveyGraph(torch::jit::Graph& graph, const GroupModules& groups, Survey& survey) {
  GraphWalk(groups, survey).addGraph(graph);
}

}  // namespace fusewire
