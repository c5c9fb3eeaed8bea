// How the Python package makes, calls and frees the programs of `torch.compile`. None of it is
// public. ctypes cannot pass a tensor, so calls come through one operator, `fusewire::run`.

#include <torch/csrc/jit/runtime/operator.h>

#include <nlohmann/json.hpp>

#include "fuser/bindings/answer.h"
#include "fuser/frontend/fx/importer.h"
#include "fuser/frontend/fx/packs.h"
#include "fuser/runtime/group.h"
#include "fuser/runtime/loading.h"
#include "fuser/runtime/memory/allocation.h"
#include "fuser/testing/faults.h"
#include "fusewire/controls.h"

namespace fusewire {
namespace {

struct CompiledGraph {
  CompiledGraph(const nlohmann::json& graph, const Options& options)
      : trains(options.trains),
        packs(graph.at("packs")),
        group(importFxGraph(graph, options), options) {}

  bool trains;
  Packs packs;
  Group group;
};

/// The stack has the arguments of `fusewire::run`, and is left with the program's outputs.
void runCompiledGraph(torch::jit::Stack& stack) {
  const c10::IValue numbers = torch::jit::pop(stack);
  const c10::IValue tensors = torch::jit::pop(stack);
  auto& graph = *reinterpret_cast<CompiledGraph*>(torch::jit::pop(stack).toInt());
  for (const c10::IValue& tensor : tensors.toListRef()) {
    stack.push_back(tensor.isNone() ? at::Tensor() : tensor);  // Python has no undefined tensor.
  }
  const std::vector<at::Tensor> packs = graph.packs.unpack(stack);
  if (numbers.isList()) {
    stack.insert(stack.end(), numbers.toListRef().begin(), numbers.toListRef().end());
  }
  const KeepsWorkspace keeps(!graph.trains);  // It would add to the peak of a step's memory.
  graph.packs.run(graph.group, stack, packs);
}

/// It is registered beside the dispatcher and not in it. There its arguments would choose its
/// kernel, and a mode or a lazy conjugation would meet this operator in place of the program's.
bool registerRunOperator() {
  if (startRuntime()) {
    torch::jit::registerOperator(torch::jit::Operator(
        "fusewire::run(int graph, Tensor?[] tensors, Scalar[]? numbers=None) -> Any",
        runCompiledGraph, c10::AliasAnalysisKind::CONSERVATIVE));
  }
  return true;
}

[[maybe_unused]] const bool kRunIsRegistered = registerRunOperator();

}  // namespace

extern "C" {

/// Takes the JSON of fuser/frontend/fx/importer.h, with "packs", and with "trains" and "autotunes"
/// as in `Options`. Answers with a handle, or with what failed.
FUSEWIRE_API const char* fusewire_import_graph(const char* graph) {
  Options options = currentOptions();
  try {
    failIfInjected(Fault::Reading);
    const nlohmann::json description = nlohmann::json::parse(graph);
    options.trains = description.at("trains");
    options.autotunes = description.at("autotunes");
    auto compiled = std::make_unique<CompiledGraph>(description, options);
    return answer({{"handle", reinterpret_cast<intptr_t>(compiled.release())}});
  } catch (const std::exception& failure) {
    return answer({{"failure", failure.what()},
                   {"may_fall_back", options.fallback != FallbackPolicy::Never}});
  }
}

FUSEWIRE_API void fusewire_free_graph(void* handle) {
  delete static_cast<CompiledGraph*>(handle);
}

}  // extern "C"

}  // namespace fusewire
