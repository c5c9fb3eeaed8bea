#include "fuser/frontend/torchscript/definition.h"

#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/passes/loop_unrolling.h>
#include <torch/csrc/jit/passes/lower_tuples.h>
#include <torch/csrc/jit/passes/tensorexpr_fuser.h>
#include <torch/csrc/jit/runtime/operator.h>
#include <torch/csrc/jit/runtime/profiling_record.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "fuser/frontend/torchscript/graph_reader.h"
#include "passes/effects.h"
#include "passes/nodes.h"
#include "passes/sink_messages.h"

namespace fusewire {
namespace {

using Misfit = std::optional<std::string>;

/// The overloads that `op` names.
std::vector<c10::FunctionSchema> schemasNamed(const std::string& op) {
  const size_t dot = op.find('.');
  const std::string name = op.substr(0, dot);
  TORCH_CHECK(name.find("::") != std::string::npos, "An operator's name has the form 'ns::name', ",
              "unlike '", op, "'");
  std::vector<c10::FunctionSchema> schemas;
  for (const auto& overload : torch::jit::getAllOperatorsFor(c10::Symbol::fromQualString(name))) {
    const std::string& own = overload->schema().overload_name();
    if (dot == std::string::npos || op.substr(dot + 1) == (own.empty() ? "default" : own)) {
      schemas.push_back(overload->schema());
    }
  }
  TORCH_CHECK(!schemas.empty(), "There is no operator ", op,
              ". Define it, or load its library, before registering its decomposition");
  return schemas;
}

/// With the items of a returned tuple as its outputs.
std::shared_ptr<torch::jit::Graph> simplifiedCopy(torch::jit::Graph& original) {
  std::shared_ptr<torch::jit::Graph> graph = original.copy();
  if (graph->outputs().size() == 1 && graph->outputs().front()->type()->cast<c10::TupleType>()) {
    torch::jit::Node* items = graph->appendNode(graph->createTupleUnpack(graph->outputs().front()));
    graph->eraseOutput(0);
    for (torch::jit::Value* item : items->outputs()) {
      graph->registerOutput(item);
    }
  }
  torch::jit::Inline(*graph);
  torch::jit::ProfilingRecord::removeProfilingNodes(graph->block());
  torch::jit::RemoveTensorTypeSpecializations(graph);
  torch::jit::LowerSimpleTuples(graph);
  torch::jit::ConstantPropagationImmutableTypes(graph);
  torch::jit::UnrollLoops(graph);
  torch::jit::EliminateDeadCode(graph);
  sinkMessages(graph->block());
  return graph;
}

Misfit findMisfitOfArgument(const c10::FunctionSchema& schema, size_t position,
                            const torch::jit::Value& input) {
  const c10::Argument& argument = schema.arguments()[position];
  const std::string name = input.hasDebugName() ? input.debugNameBase() : "";
  if (name != argument.name() && schema.argumentIndexWithName(name)) {
    return c10::str("the definition has '", name, "' where the operator has '", argument.name(),
                    "'");
  }
  const c10::TypePtr type = c10::unshapedType(input.type());
  if (argument.type()->isSubtypeOf(*type)) {
    return std::nullopt;
  }
  const bool isScalar = argument.type()->kind() == c10::TypeKind::NumberType;
  return c10::str("its argument '", argument.name(), "' is ",
                  isScalar ? "Union[int, float, complex]" : argument.type()->repr_str(),
                  ", but the definition takes ", type->repr_str(),
                  type->cast<c10::TensorType>() ? ", as it does without an annotation" : "");
}

Misfit findMisfit(const c10::FunctionSchema& schema, const torch::jit::Graph& graph) {
  const auto hasAlias = [](const c10::Argument& each) { return each.alias_info() != nullptr; };
  if (std::ranges::any_of(schema.arguments(), hasAlias) ||
      std::ranges::any_of(schema.returns(), hasAlias)) {
    return "an operator that writes to its arguments or returns aliases cannot be decomposed";
  }
  if (schema.is_vararg() || schema.is_varret() || schema.returns().empty()) {
    return "the operator must have a fixed number of arguments and of results, and some result";
  }
  if (graph.inputs().size() != schema.arguments().size()) {
    return c10::str("it has ", schema.arguments().size(),
                    " arguments, counting any with defaults, ", "but the definition has ",
                    graph.inputs().size());
  }
  for (size_t position = 0; position < graph.inputs().size(); ++position) {
    if (Misfit misfit = findMisfitOfArgument(schema, position, *graph.inputs()[position])) {
      return misfit;
    }
  }
  if (graph.outputs().size() != schema.returns().size()) {
    return c10::str("it has ", schema.returns().size(), " results, but the definition has ",
                    graph.outputs().size());
  }
  for (size_t position = 0; position < graph.outputs().size(); ++position) {
    const c10::TypePtr& given = graph.outputs()[position]->type();
    const c10::TypePtr& wanted = schema.returns()[position].type();
    if (!given->isSubtypeOf(*wanted)) {
      return c10::str("its result ", position, " is ", wanted->repr_str(),
                      ", but the definition returns ", given->repr_str());
    }
  }
  return std::nullopt;
}

/// Such a write could not be taken back if a later node of the definition were refused.
bool mayWriteToInput(const std::shared_ptr<torch::jit::Graph>& graph) {
  const Effects effects(graph);
  for (torch::jit::Node* node : graph->nodes()) {
    const std::vector<torch::jit::Value*> written = effects.writes(node);
    if (effects.mayOverlap(written, graph->inputs()) ||
        (effects.mayHaveHiddenAlias(written) && effects.mayHaveHiddenAlias(graph->inputs()))) {
      return true;
    }
  }
  return !effects.writtenConstants().empty();
}

}  // namespace

Definition makeDefinition(const std::string& op, torch::jit::Graph& graph) {
  std::shared_ptr<torch::jit::Graph> simplified = simplifiedCopy(graph);
  std::vector<c10::FunctionSchema> fitting;
  std::string misfits;
  for (const c10::FunctionSchema& schema : schemasNamed(op)) {
    if (const Misfit misfit = findMisfit(schema, *simplified)) {
      misfits += c10::str(misfits.empty() ? "" : "\nNor does it fit ", schema, ": ", *misfit);
    } else {
      fitting.push_back(schema);
    }
  }
  TORCH_CHECK(!fitting.empty(), "The definition does not fit ", misfits);
  TORCH_CHECK(fitting.size() == 1, "The definition fits several overloads of ", op,
              ". Name one, such as ", op, ".",
              fitting.back().overload_name().empty() ? "default" : fitting.back().overload_name());
  TORCH_CHECK(!mayWriteToInput(simplified), "The definition of ", op,
              " may write to one of its arguments. Use operators that are not in place");
  Definition definition{fitting.front(), readDefinitionBody(*simplified)};
  for (const torch::jit::Node* node : allNodesIn(simplified->block())) {
    if (const c10::FunctionSchema* used = node->maybeSchema()) {
      definition.uses.push_back(used->operator_name());
    }
  }
  return definition;
}

}  // namespace fusewire
