#include "fuser/frontend/export/rewrites.h"

#include <algorithm>
#include <numeric>

#include "fuser/frontend/export/aliases.h"
#include "fuser/frontend/export/functionalized.h"
#include "fuser/frontend/export/graph_writer.h"
#include "fuser/frontend/export/partial_writes.h"

namespace fusewire::pt2 {
namespace {

/// By value: the position of the last node that uses it or a view of it.
std::vector<size_t> findLastUses(const Graph& graph, const std::vector<Write>& writes) {
  std::vector<size_t> lastUse(graph.values.size());
  for (const Id id : graph.outputs) {
    lastUse[id] = graph.nodes.size();
  }
  for (const Write& write : writes) {
    lastUse[write.value] = graph.nodes.size();
  }
  for (size_t position = graph.nodes.size(); position-- > 0;) {
    const Node& node = graph.nodes[position];
    size_t ofViews = position;
    for (const Id id : node.outputs) {
      ofViews = graph.values[id].type.holdsTensors() ? std::max(ofViews, lastUse[id]) : ofViews;
    }
    for (const Id id : node.inputs) {
      lastUse[id] = std::max(lastUse[id], position);
    }
    for (const Id id : inputsAliasedBy(node, graph)) {
      lastUse[id] = std::max(lastUse[id], ofViews);
    }
  }
  return lastUse;
}

void dropNeedlessCopies(Graph& graph, std::vector<Write>& writes) {
  const std::vector<size_t> lastUse = findLastUses(graph, writes);
  // The graph's own tensors, and those that it will overwrite anyway.
  std::vector<bool> mayBeSpoilt(graph.values.size());
  for (const Write& write : writes) {
    mayBeSpoilt[write.target] = true;
  }
  Ids replacements(graph.values.size());
  std::iota(replacements.begin(), replacements.end(), 0);
  const auto replace = [&](Id& id) { id = replacements[id]; };

  std::vector<bool> isDropped;
  for (Node& node : graph.nodes) {
    const bool drops = isCopyForWriting(node) && mayBeSpoilt[node.inputs.front()] &&
                       lastUse[node.inputs.front()] == isDropped.size();
    isDropped.push_back(drops);
    const bool areFresh = node.kind != Node::Kind::Flow && inputsAliasedBy(node, graph).empty();
    for (const Id id : node.outputs) {
      mayBeSpoilt[id] = areFresh;
    }
    std::ranges::for_each(node.inputs, replace);
    if (drops) {
      replacements[node.outputs.front()] = node.inputs.front();
    }
  }
  graph.removeNodes(isDropped);
  std::ranges::for_each(graph.outputs, replace);
  for (Write& write : writes) {
    replace(write.value);
  }
}

/// Adds all that may be views of the values in `isAmong`.
void addViews(const Graph& graph, std::vector<bool>& isAmong) {
  for (const Node& node : graph.nodes) {
    if (std::ranges::any_of(inputsAliasedBy(node, graph), [&](Id id) { return isAmong[id]; })) {
      for (const Id id : node.outputs) {
        isAmong[id] = graph.values[id].type.holdsTensors();
      }
    }
  }
}

}  // namespace

void addWrites(Graph& graph, std::vector<Write> writes) {
  dropNeedlessCopies(graph, writes);
  relaxViews(graph);  // Fewer of them could be, once the graph writes.
  writeTargetsInPlace(graph, writes);
  std::vector<bool> mayViewTarget(graph.values.size());
  for (const Write& write : writes) {
    mayViewTarget[write.target] = true;
  }
  addViews(graph, mayViewTarget);
  std::erase_if(writes, [](const Write& write) { return write.value == write.target; });

  // The writes seem to happen at once, after all results are there.
  GraphWriter writer(graph);
  const auto protect = [&](Id& id) {
    id = mayViewTarget[id] ? writer.call("clone.default", {{id}}) : id;
  };
  for (Write& write : writes) {
    protect(write.value);
  }
  std::ranges::for_each(graph.outputs, protect);
  for (const Write& write : writes) {
    writer.call("copy_.default", {{write.target}, {write.value}});
  }
}

void relaxViews(Graph& graph) {
  std::vector<bool> mayChange = findChangeable(graph);
  addViews(graph, mayChange);
  const c10::OperatorHandle reshape = findTarget("torch.ops.aten.reshape.default");
  for (Node& node : graph.nodes) {
    const bool isView = node.calls("view.default") || node.calls("_unsafe_view.default");
    if (isView && !mayChange[node.outputs.front()]) {
      node.op = reshape;
      node.name = reshape.schema().name();
    }
  }
}

}  // namespace fusewire::pt2
