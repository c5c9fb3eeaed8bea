#include "passes/outline.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "passes/effects.h"
#include "passes/inlined_loops.h"
#include "passes/nodes.h"

namespace fusewire {

using torch::jit::Graph;
using torch::jit::Node;
using torch::jit::Value;

namespace {

/// A copy of a run as a graph of its own, and the outer values that it stands for.
class RunCopy {
 public:
  RunCopy(const Run& run, const torch::jit::ValueSet& exposedConstants)
      : exposedConstants_(&exposedConstants) {
    for (Node* node : run) {
      copyNode(node);
      std::ranges::copy(withNestedNodes(node), std::inserter(inside_, inside_.end()));
    }
    for (Node* node : run) {
      for (Value* output : node->outputs()) {
        returnIfUsedOutside(output);
      }
    }
  }

  const std::shared_ptr<Graph>& graph() const { return graph_; }
  const std::vector<Value*>& outerInputs() const { return outerInputs_; }
  const std::vector<Value*>& outerOutputs() const { return outerOutputs_; }
  const std::vector<Node*>& outerConstants() const { return outerConstants_; }

 private:
  void copyNode(Node* node) {
    Node* copy = graph_->createClone(node, [this](Value* value) { return copyOf(value); });
    graph_->appendNode(copy);
    for (size_t i = 0; i < node->outputs().size(); ++i) {
      copies_[node->output(i)] = copy->output(i);
    }
  }

  Value* copyOf(Value* value) {
    if (copies_.contains(value)) {
      return copies_.at(value);
    }
    if (isConstantNode(value->node()) && !exposedConstants_->contains(value)) {
      copyNode(value->node());
      outerConstants_.push_back(value->node());
    } else {
      copies_[value] = graph_->addInput()->copyMetadata(value);
      outerInputs_.push_back(value);
    }
    return copies_.at(value);
  }

  void returnIfUsedOutside(Value* value) {
    const auto isOutside = [&](const torch::jit::Use& use) { return !inside_.contains(use.user); };
    if (std::ranges::any_of(value->uses(), isOutside)) {
      graph_->registerOutput(copies_.at(value));
      outerOutputs_.push_back(value);
    }
  }

  const torch::jit::ValueSet* exposedConstants_;
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  std::unordered_map<const Value*, Value*> copies_;
  std::unordered_set<const Node*> inside_;
  std::vector<Value*> outerInputs_;
  std::vector<Value*> outerOutputs_;
  std::vector<Node*> outerConstants_;
};

/// Alias analysis would not know that a write to an attribute's tensor must stay on its side.
bool readsAttribute(Node* node) {
  return std::ranges::any_of(withNestedNodes(node),
                             [](const Node* inner) { return inner->kind() == c10::prim::GetAttr; });
}

bool isPure(const std::shared_ptr<Graph>& graph) {
  for (Node* node : graph->nodes()) {
    if (Effects::hasSideEffects(node) || readsAttribute(node)) {
      return false;
    }
  }
  const Effects effects(graph);
  for (Node* node : graph->nodes()) {
    if (effects.mayOverlap(effects.writes(node), graph->inputs())) {
      return false;
    }
  }
  const at::ArrayRef<Value*> outputs = graph->outputs();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (effects.mayOverlap(outputs[i], outputs.slice(i + 1))) {
      return false;
    }
  }
  return !effects.mayOverlap(outputs, graph->inputs());
}

/// Has `group` take, and ignore, the outputs of the loops since the group before it.
void keepLoopsInPlace(Node* group) {
  const Node* start = group->owningBlock()->param_node();
  for (Node* node = group->prev(); node != start && !isGroupNode(node); node = node->prev()) {
    if (mayBeInlinedLoop(node)) {
      group->addInput(node->output());
      group->g(c10::attr::Subgraph)->addInput()->setType(node->output()->type());
    }
  }
}

}  // namespace

void outline(const Run& run, const torch::jit::ValueSet& exposedConstants) {
  const RunCopy copy(run, exposedConstants);
  Node* last = run.back();
  const c10::Symbol kind = isPure(copy.graph()) ? pureGroupKind() : conservativeGroupKind();
  Node* group = last->owningGraph()->create(kind, copy.outerInputs(), /*num_outputs=*/0);
  group->g_(c10::attr::Subgraph, copy.graph());
  group->copyMetadata(last);  // The source range and call stack that error messages show.
  group->insertAfter(last);

  for (Value* output : copy.outerOutputs()) {
    output->replaceAllUsesWith(group->addOutput()->copyMetadata(output));
  }
  for (Node* node : std::views::reverse(run)) {
    node->destroy();
  }
  for (Node* constant : copy.outerConstants()) {
    if (!constant->hasUses()) {
      constant->destroy();
    }
  }
  keepLoopsInPlace(group);
}

}  // namespace fusewire
