#include "fuser/frontend/export/aliases.h"

#include <algorithm>
#include <ranges>

#include "fuser/frontend/common/operator_reader.h"

namespace fusewire::pt2 {
namespace {

bool mayUpdateStatistics(const Node& node, const Graph& graph) {
  const auto isOff = [&](const char* name) {
    const c10::IValue* flag = graph.constantAt(node.argument(name));
    return flag != nullptr && flag->isBool() && !flag->toBool();
  };
  return !node.name.ends_with("_no_training") && !node.name.ends_with("_functional") &&
         !isOff("training") && !isOff("use_input_stats");
}

/// Whether it may return its first tensors, or views of them, though its schema does not say so.
/// `dropout`, `einsum` and `_unsafe_view` do.
bool mayHideAlias(const Node& node) {
  const bool isComposite =
      node.op->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd);
  return (isComposite && !computesFreshProducts(node.op->schema())) ||
         node.name.find("unsafe") != std::string::npos;
}

/// The inputs of a node with bodies that those may change.
Ids inputsChangedByBodies(const Node& node) {
  const auto others = std::span(node.inputs).first(node.inputs.size() - node.captures);
  Ids changed(others.begin(), others.end());
  for (const Graph& body : node.bodies) {
    const std::vector<bool> isChangeable = findChangeable(body);
    for (size_t fromEnd = 1; fromEnd <= node.captures; ++fromEnd) {
      if (isChangeable[body.inputs[body.inputs.size() - fromEnd]]) {
        changed.push_back(node.inputs[node.inputs.size() - fromEnd]);
      }
    }
  }
  return changed;
}

}  // namespace

Ids inputsWrittenBy(const Node& node, const Graph& graph) {
  if (node.kind != Node::Kind::Call) {
    return {};
  }
  if (node.name == "aten::set_" || node.name == "aten::set_data") {
    return node.inputs;  // From now on a write to the first is one to the second.
  }
  Ids written;
  for (size_t position = 0; position < node.inputs.size(); ++position) {
    const c10::Argument& argument = node.op->schema().arguments()[position];
    const bool isStatistic = argument.name() == "running_mean" || argument.name() == "running_var";
    if ((argument.alias_info() != nullptr && argument.alias_info()->isWrite()) ||
        (isStatistic && mayUpdateStatistics(node, graph))) {
      written.push_back(node.inputs[position]);
    }
  }
  return written;
}

Ids inputsAliasedBy(const Node& node, const Graph& graph) {
  if (node.kind != Node::Kind::Call) {
    return node.kind == Node::Kind::Action ? Ids() : node.inputs;
  }
  const c10::FunctionSchema& schema = node.op->schema();
  const auto isAlias = [](const c10::Argument& each) { return each.alias_info() != nullptr; };
  const bool declaresAlias = std::ranges::any_of(schema.returns(), isAlias);
  Ids aliased;
  bool takesNextTensor = mayHideAlias(node);
  for (size_t position = 0; position < node.inputs.size(); ++position) {
    const Id id = node.inputs[position];
    if (graph.values[id].type.holdsTensors()) {
      if (takesNextTensor || (declaresAlias && isAlias(schema.arguments()[position]))) {
        aliased.push_back(id);
      }
      takesNextTensor = false;
    }
  }
  return aliased;
}

std::vector<bool> findChangeable(const Graph& graph) {
  std::vector<bool> isChangeable(graph.values.size());
  const auto mark = [&](const Ids& ids) {
    for (const Id id : ids) {
      isChangeable[id] = graph.values[id].type.holdsTensors();
    }
  };
  mark(graph.outputs);
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (node.kind == Node::Kind::Flow) {
      mark(inputsChangedByBodies(node));
      continue;
    }
    mark(inputsWrittenBy(node, graph));
    if (std::ranges::any_of(node.outputs, [&](Id id) { return isChangeable[id]; })) {
      mark(inputsAliasedBy(node, graph));
    }
  }
  return isChangeable;
}

}  // namespace fusewire::pt2
