// What loading the library does: it reads the environment, and gives TorchScript the group
// operators and the pass that makes groups.

#include <torch/csrc/jit/passes/pass_manager.h>
#include <torch/csrc/jit/passes/tensorexpr_fuser.h>
#include <torch/csrc/jit/runtime/custom_operator.h>

#include "fuser/activity.h"
#include "fuser/runtime/direct_graph.h"
#include "fuser/runtime/group.h"
#include "fuser/runtime/node_reader.h"
#include "fuser/switches.h"

namespace fusewire {
namespace {

/// Bounds the time that one plan takes to make. Longer runs of nodes become several groups.
/// DenseNet-121, scripted and not frozen, has 10,000 with those in its blocks.
constexpr int kMaxGroupSize = 65536;

torch::jit::Operation makeGroupOperation(const torch::jit::Node* node) {
  auto group = std::make_shared<Group>(node->g(c10::attr::Subgraph), currentOptions());
  return [group](torch::jit::Stack& stack) { group->run(stack); };
}

void makeGroups(std::shared_ptr<torch::jit::Graph>& graph) {
  const Options options = currentOptions();
  const FusionPolicy policy{
      .roleOf = [&](const torch::jit::Node* node) { return roleOf(node, options); },
      .minGroupSize = options.minGroupSize,
      .maxGroupSize = kMaxGroupSize};
  counters.groups.add(static_cast<int64_t>(fuseGraph(graph, policy)));
}

torch::jit::Operation makeDirectGraphOperation(const torch::jit::Node* node) {
  return makeDirectOperation(node, makeGroups);
}

void fusionPass(std::shared_ptr<torch::jit::Graph>& graph) {
  // A C++ program has had no earlier chance to see these.
  for (const std::string& warning : takeEnvironmentWarnings()) {
    TORCH_WARN(warning);
  }
  if (!isEnabled() || !torch::jit::tensorExprFuserEnabled()) {
    return;
  }
  makeGroups(graph);
}

bool registerWithTorch() {
  readEnvironment();
  torch::jit::registerOperator(torch::jit::Operator(pureGroupKind(), makeGroupOperation,
                                                    c10::AliasAnalysisKind::PURE_FUNCTION));
  torch::jit::registerOperator(torch::jit::Operator(conservativeGroupKind(), makeGroupOperation,
                                                    c10::AliasAnalysisKind::CONSERVATIVE));
  torch::jit::registerOperator(
      torch::jit::Operator(c10::Symbol::fromQualString("fusewire::DirectGraph"),
                           makeDirectGraphOperation, c10::AliasAnalysisKind::CONSERVATIVE));
  torch::jit::registerPrePass(fusionPass);
  return true;
}

[[maybe_unused]] const bool kIsRegistered = registerWithTorch();

}  // namespace
}  // namespace fusewire
