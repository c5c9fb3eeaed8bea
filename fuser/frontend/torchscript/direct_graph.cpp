#include "fuser/frontend/torchscript/direct_graph.h"

#include <ATen/core/builtin_function.h>
#include <torch/csrc/jit/api/module.h>

#include "fuser/explain/recorder.h"
#include "fuser/frontend/torchscript/graph_code.h"
#include "fuser/runtime/memory/allocation.h"
#include "passes/nodes.h"

namespace fusewire {
namespace {

/// A module's type does not own its methods, so an attribute of the module does.
struct MethodOwner : torch::CustomClassHolder {
  MethodOwner(const c10::FunctionSchema& schema, GraphCode code)
      : method(schema.name(), schema, std::move(code)) {}

  torch::jit::BuiltinOpFunction method;
};

c10::FunctionSchema schemaOfMethod(const torch::jit::Graph& graph, const c10::TypePtr& self) {
  std::vector<c10::Argument> arguments = {{"self", self}};
  for (const torch::jit::Value* input : graph.inputs()) {
    arguments.emplace_back("input" + input->debugName(), input->type());
  }
  return {"run", "", std::move(arguments), {{"", c10::AnyListType::get()}}};
}

GraphCode codeOfMethod(const std::shared_ptr<torch::jit::Graph>& graph, bool trains) {
  for (torch::jit::Node* node : graph->nodes()) {
    if (isGroupNode(node)) {
      markAsRaisingAsInEager(*node->g(c10::attr::Subgraph));
    }
  }
  return [graph, code = codeFor(graph, Exceptions::AsInEager), trains](torch::jit::Stack& stack) {
    const KeepsWorkspace keeps(!trains);  // It would add to the peak of a step's memory.
    if (Recorder* const recorder = Recorder::current()) {
      recorder->noteGraph(graph);
    }
    code(stack);
    // A tuple would work out its items' types on its way to Python, and an undefined tensor raises.
    c10::IValue outputs = popList(stack, c10::AnyType::get(), graph->outputs().size());
    stack.back() = std::move(outputs);  // In the place of the module.
  };
}

torch::jit::Module moduleThatRuns(const std::shared_ptr<torch::jit::Graph>& graph, bool trains) {
  torch::jit::Module module("CompiledGraph");
  const auto owner = c10::make_intrusive<MethodOwner>(schemaOfMethod(*graph, module.type()),
                                                      codeOfMethod(graph, trains));
  module.register_attribute("owner", c10::CapsuleType::get(), c10::IValue::make_capsule(owner));
  module.type()->addMethod(&owner->method);
  return module;
}

}  // namespace

torch::jit::Operation makeDirectOperation(const torch::jit::Node* node, GraphPass makeGroups) {
  const bool trains = node->i(c10::attr::train) != 0;
  return [given = node->g(c10::attr::Subgraph), makeGroups, trains](torch::jit::Stack& stack) {
    std::shared_ptr<torch::jit::Graph> graph = given->copy();
    makeGroups(graph);
    stack.emplace_back(moduleThatRuns(graph, trains)._ivalue());
  };
}

}  // namespace fusewire
