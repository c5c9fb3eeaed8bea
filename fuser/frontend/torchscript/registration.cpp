// What loading the library does: it reads the environment, and gives TorchScript the group
// operators and the pass that makes groups.

#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/jit/passes/pass_manager.h>
#include <torch/csrc/jit/passes/tensorexpr_fuser.h>
#include <torch/csrc/jit/runtime/custom_operator.h>
#include <torch/version.h>

#include <cstdio>

#include "fuser/explain/recorder.h"
#include "fuser/frontend/torchscript/direct_graph.h"
#include "fuser/frontend/torchscript/graph_code.h"
#include "fuser/frontend/torchscript/node_reader.h"
#include "fuser/runtime/executors/thread_pool.h"
#include "fuser/runtime/failures.h"
#include "fuser/runtime/group.h"
#include "fuser/support/activity.h"
#include "fuser/support/process.h"
#include "fuser/support/switches.h"
#include "fuser/testing/faults.h"
#include "passes/fuse_graph.h"
#include "passes/nodes.h"

namespace fusewire {
namespace {

/// Bounds the time that one plan takes to make. Longer runs of nodes become several groups.
/// DenseNet-121, scripted and not frozen, has 10,000 with those in its blocks.
constexpr int kMaxGroupSize = 65536;

torch::jit::Operation makeGroupOperation(const torch::jit::Node* node) {
  const std::shared_ptr<torch::jit::Graph>& subgraph = node->g(c10::attr::Subgraph);
  const Options options = currentOptions();
  std::shared_ptr<Group> group;
  try {
    failIfInjected(Fault::Reading);
    group = std::make_shared<Group>(subgraph, options);
  } catch (const std::bad_alloc&) {
    throw;  // As TorchScript's own passes would. It then optimises the graph again on the next
            // call.
  } catch (const std::exception& failure) {
    reportInternalFailure(failure, options);
    return [code = codeFor(subgraph, exceptionsOf(*subgraph))](torch::jit::Stack& stack) {
      counters.fallbackCalls.add();
      code(stack);
    };
  }
  auto* const owner = const_cast<torch::jit::Graph*>(node->owningGraph());
  return [group, owner = owner->weak_from_this()](torch::jit::Stack& stack) {
    if (Recorder* const recorder = Recorder::current(); recorder != nullptr && !owner.expired()) {
      recorder->noteGraph(owner.lock());
    }
    group->run(stack);
  };
}

template <auto pass>
void makeGroups(std::shared_ptr<torch::jit::Graph>& graph) {
  const Options options = currentOptions();
  const auto roleInPass = [&](const torch::jit::Node* node) {
    failIfInjected(Fault::Pass);
    return roleOf(node, options);
  };
  const FusionPolicy policy{
      .roleOf = roleInPass, .minGroupSize = options.minGroupSize, .maxGroupSize = kMaxGroupSize};
  try {
    counters.groups.add(static_cast<int64_t>(pass(graph, policy)));
  } catch (const torch::jit::ErrorReport&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& failure) {
    reportInternalFailure(failure, options);
  }
}

torch::jit::Operation makeDirectGraphOperation(const torch::jit::Node* node) {
  return makeDirectOperation(node, makeGroups<outlineRuns>);
}

void fusionPass(std::shared_ptr<torch::jit::Graph>& graph) {
  // A C++ program has had no earlier chance to see these.
  for (const std::string& warning : takeEnvironmentWarnings()) {
    TORCH_WARN(warning);
  }
  if (!isEnabled() || !torch::jit::tensorExprFuserEnabled()) {
    return;
  }
  makeGroups<fuseGraph>(graph);
}

/// PyTorch's binary interface changes with each minor version, and a mismatch can crash.
bool suitsLoadedTorch() {
  const uint64_t version = aoti_torch_abi_version();
  const int major = static_cast<uint8_t>(version >> 56U);
  const int minor = static_cast<uint8_t>(version >> 48U);
  if (major == TORCH_VERSION_MAJOR && minor == TORCH_VERSION_MINOR) {
    return true;
  }
  std::fprintf(stderr,
               "Fusewire was built for PyTorch %d.%d, but this is PyTorch %d.%d, so nothing will "
               "fuse. Build it again against this version.\n",
               TORCH_VERSION_MAJOR, TORCH_VERSION_MINOR, major, minor);
  return false;
}

bool registerWithTorch() {
  if (!suitsLoadedTorch()) {
    return false;
  }
  readEnvironment();
  guardForkAndExit();
  renewThreadsAtFork();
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
