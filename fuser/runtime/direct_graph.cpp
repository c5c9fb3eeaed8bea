#include "fuser/runtime/direct_graph.h"

#include <torch/csrc/jit/runtime/interpreter.h>

#include <map>

#include "fuser/runtime/memory.h"
#include "fuser/runtime/recorder.h"
#include "tensorexpr/mutex.h"

namespace fusewire {
namespace {

/// The executor copies a node for each of its own plans. The copies share their groups.
std::shared_ptr<torch::jit::Code> codeOfDirectGraph(const torch::jit::Node* node,
                                                    GraphPass makeGroups) {
  struct Registry {
    Mutex mutex;
    std::map<int64_t, std::weak_ptr<torch::jit::Code>> byNumber;
  };
  static Registry& registry = *new Registry;  // Threads may outlive static objects.

  const std::scoped_lock lock(registry.mutex);
  std::erase_if(registry.byNumber, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<torch::jit::Code>& known = registry.byNumber[node->i(c10::attr::value)];
  std::shared_ptr<torch::jit::Code> code = known.lock();
  if (!code) {
    std::shared_ptr<torch::jit::Graph> graph = node->g(c10::attr::Subgraph)->copy();
    makeGroups(graph);
    known = code = std::make_shared<torch::jit::Code>(graph, "<compiled graph>");
  }
  return code;
}

}  // namespace

torch::jit::Operation makeDirectOperation(const torch::jit::Node* node, GraphPass makeGroups) {
  const bool trains = node->i(c10::attr::train) != 0;
  return [code = codeOfDirectGraph(node, makeGroups), trains](torch::jit::Stack& stack) {
    const KeepsWorkspace keeps(!trains);  // It would add to the peak of a step's memory.
    if (Recorder* const recorder = Recorder::current()) {
      recorder->noteGraph(code->graph());
    }
    torch::jit::InterpreterState(*code).run(stack);
  };
}

}  // namespace fusewire
