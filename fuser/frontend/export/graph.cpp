#include "fuser/frontend/export/graph.h"

#include "fuser/runtime/ivalues.h"

namespace fusewire::pt2 {

std::optional<Id> Node::argument(std::string_view name) const {
  const std::optional<int> position = op->schema().argumentIndexWithName(name);
  return position ? std::optional(inputs[*position]) : std::nullopt;
}

bool Node::calls(std::string_view operatorName) const {
  constexpr std::string_view kPrefix = "aten::";
  const size_t dot = operatorName.find('.');
  if (kind != Kind::Call || !name.starts_with(kPrefix) ||
      std::string_view(name).substr(kPrefix.size()) != operatorName.substr(0, dot)) {
    return false;
  }
  const std::string_view overload = operatorName.substr(dot + 1);
  return op->schema().overload_name() == (overload == "default" ? "" : overload);
}

Id Graph::addValue(Type type) {
  values.push_back({std::move(type)});
  return values.size() - 1;
}

Id Graph::addConstant(c10::IValue constant) {
  const Id id =
      addValue(constant.isTensor() ? Type{Type::Kind::Tensor} : fromTorch(*constant.type()));
  values[id].constant = std::move(constant);
  return id;
}

const c10::IValue* Graph::constantAt(std::optional<Id> id) const {
  return id && values[*id].constant ? &*values[*id].constant : nullptr;
}

std::vector<size_t> Graph::countUses() const {
  std::vector<size_t> uses(values.size());
  for (const Node& node : nodes) {
    for (const Id id : node.inputs) {
      ++uses[id];
    }
  }
  for (const Id id : outputs) {
    ++uses[id];
  }
  return uses;
}

void Graph::removeNodes(const std::vector<bool>& isRemoved) {
  std::vector<Node> kept;
  for (size_t position = 0; position < nodes.size(); ++position) {
    if (!isRemoved[position]) {
      kept.push_back(std::move(nodes[position]));
    }
  }
  nodes = std::move(kept);
}

}  // namespace fusewire::pt2
