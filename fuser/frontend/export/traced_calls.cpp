#include "fuser/frontend/export/traced_calls.h"

#include "fuser/runtime/conversions.h"

namespace fusewire::pt2 {
namespace {

/// The example is -1 if the file has none.
TracedTensor::Size readTracedSize(const json& size) {
  const Choice choice(size);
  if (choice.tag == "as_int") {
    return {integerOf(choice.value)};
  }
  const json* hint = findField(choice.value, "hint");
  return {hint == nullptr ? -1 : integerOf(Choice(*hint).value),
          textOf(choice.value.at("expr_str"))};
}

}  // namespace

std::optional<TracedTensor> readTracedTensor(const json& meta, const Placement& placement) {
  const std::optional<DType> dtype = fromTorch(dtypeOf(meta.at("dtype")));
  if (!dtype || !placement.read(meta.at("device")).is_cpu() ||
      layoutOf(meta.at("layout")) != c10::kStrided) {
    return std::nullopt;
  }
  TracedTensor traced{*dtype};
  std::ranges::transform(itemsOf(meta.at("sizes")), std::back_inserter(traced.sizes),
                         readTracedSize);
  for (const json& stride : itemsOf(meta.at("strides"))) {
    traced.strides.push_back(readTracedSize(stride).example);
  }
  const auto isNegative = [](int64_t number) { return number < 0; };
  const bool isWhole = traced.strides.size() == traced.sizes.size() &&
                       std::ranges::none_of(traced.strides, isNegative) &&
                       std::ranges::none_of(traced.sizes, isNegative, &TracedTensor::Size::example);
  return isWhole ? std::optional(std::move(traced)) : std::nullopt;
}

TracedCalls::TracedCalls(const Graph& graph) : graph_(&graph) {
  for (const Node& node : graph.nodes) {
    if (node.kind == Node::Kind::MakeList) {
      itemsByList_.emplace(node.outputs.front(), node.inputs);
    } else if (node.kind == Node::Kind::UnpackList) {
      itemsByList_.emplace(node.inputs.front(), node.outputs);
    }
  }
}

std::optional<TracedCall> TracedCalls::describe(const Node& call) const {
  TracedCall traced;
  for (const Id output : call.outputs) {
    const Ids items = flattened(output);
    const bool isList = itemsByList_.contains(output);
    traced.listLengths.push_back(isList ? std::optional(items.size()) : std::nullopt);
    for (const Id item : items) {
      if (!graph_->values[item].traced) {
        return std::nullopt;
      }
      traced.results.push_back(*graph_->values[item].traced);
    }
  }
  for (const Id input : call.inputs) {
    for (const Id item : flattened(input)) {
      if (graph_->values[item].type.is(Type::Kind::Tensor)) {
        traced.arguments.push_back(graph_->values[item].traced);
      }
    }
  }
  return traced;
}

Ids TracedCalls::flattened(Id id) const {
  const auto items = itemsByList_.find(id);
  return items == itemsByList_.end() ? Ids{id} : items->second;
}

}  // namespace fusewire::pt2
