#include "fuser/frontend/torchscript/gradient_profile.h"

#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/passes/tensorexpr_fuser.h>
#include <torch/csrc/jit/runtime/profiling_record.h>

#include <algorithm>
#include <mutex>

#include "fuser/runtime/autograd/history.h"
#include "fuser/support/switches.h"
#include "passes/nodes.h"

namespace fusewire {
namespace {

/// Marks the probe among other nodes of their kind.
c10::Symbol probeAttribute() {
  static const auto kAttribute = c10::Symbol::attr("fusewire_probe");
  return kAttribute;
}

/// TorchScript specialises its own backward graphs by their profiles.
bool marksBackwardGraph(const torch::jit::Node* node) {
  return node->kind() == c10::prim::AutogradAnyNonZero;
}

/// For the first call that is profiled, before any tensor has been noted. A node merges each
/// tensor's type into the one that it has seen, and that says nothing.
void censorProfile(torch::jit::Graph& graph) {
  const bool fuses = isEnabled() && torch::jit::tensorExprFuserEnabled();
  if (!fuses || !c10::GradMode::is_enabled() || !mayRecordHistory()) {
    return;
  }
  const std::vector<torch::jit::Node*> nodes = allNodesIn(graph.block());
  if (std::ranges::any_of(nodes, marksBackwardGraph)) {
    return;
  }
  for (torch::jit::Node* node : nodes) {
    if (node->kind() == c10::prim::profile) {
      static_cast<torch::jit::ProfileOp*>(node)->setHasSeenTensor(true);
    }
  }
}

/// Starts the graph, which is being instrumented, with a probe of its first input. Its profiling
/// record owns it, and all code that calls the probe.
void addProbe(torch::jit::Graph& graph) {
  const auto probe = [&graph, once = std::make_shared<std::once_flag>()](torch::jit::Stack& stack) {
    torch::jit::drop(stack, 1);  // The number of the interpreter's frame.
    std::call_once(*once, censorProfile, graph);
  };
  torch::jit::Value* const input = graph.inputs().front();
  auto* node = new torch::jit::ProfileIValueOp(&graph, probe);  // The graph owns it.
  node->addInput(input);
  node->addOutput()->setType(input->type());
  node->i_(probeAttribute(), 1);
  graph.prependNode(node);
}

/// Asked whether to profile a node, which is the only chance to see such a graph.
bool probeGraphOf(const torch::jit::Node* node) {
  auto& graph = *const_cast<torch::jit::Graph*>(node->owningGraph());
  if (isEnabled() && !graph.inputs().empty() &&
      !graph.nodes().front()->hasAttribute(probeAttribute())) {
    addProbe(graph);
  }
  return false;
}

}  // namespace

void hideGradientsFromProfiles() {
  torch::jit::RegisterProfilingNode(probeGraphOf);
}

}  // namespace fusewire
