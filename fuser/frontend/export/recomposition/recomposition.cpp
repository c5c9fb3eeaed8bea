#include "fuser/frontend/export/recomposition/recomposition.h"

#include <algorithm>
#include <ranges>

#include "fuser/frontend/export/aliases.h"
#include "fuser/frontend/export/graph_writer.h"
#include "fuser/frontend/export/recomposition/attention.h"
#include "fuser/frontend/export/recomposition/patterns.h"

namespace fusewire::pt2 {
namespace {

/// `where(positions along dim == index, expand(unsqueeze(part, dim)), whole)`
bool recomposeSelectScatter(const Node& node, Matcher& matcher, GraphWriter& writer) {
  if (!node.calls("where.self")) {
    return false;
  }
  Id line = 0;
  Id index = 0;
  Id slab = 0;
  Id part = 0;
  Id dim = 0;
  const Pattern isChosen =
      call("eq.Scalar", {into(line, call("view.default", {positions()})), into(index)});
  const Pattern repeated =
      call("expand.default", {into(slab, call("unsqueeze.default", {into(part), into(dim)}))});
  const Id result = node.outputs.front();
  const Graph& graph = matcher.graph();
  if (!matcher.matches(result, call("where.self", {isChosen, repeated})) ||
      graph.constantAt(dim) == nullptr || !graph.values[index].type.is(Type::Kind::Int)) {
    return false;
  }
  const Id whole = node.inputs.back();
  const Example& example = graph.values[whole].example;
  const int64_t along = graph.constantAt(dim)->toInt();
  if (along < 0 || along >= std::ssize(example.sizes) || example != graph.values[result].example ||
      example.dtype != graph.values[part].example.dtype) {
    return false;
  }
  Sizes ofSlab = example.sizes;
  Sizes ofLine(ofSlab.size(), "1");
  std::swap(ofSlab[along], ofLine[along]);
  if (graph.sizesOf(slab) != ofSlab || graph.sizesOf(line) != ofLine) {
    return false;
  }
  writer.call("select_scatter.default", {{whole}, {part}, {dim}, {index}});
  return true;
}

/// A linear layer whose input is not contiguous becomes `bmm(batch, expand(matrix))`.
bool recomposeProductWithMatrix(const Node& node, Matcher& matcher, GraphWriter& writer) {
  if (!node.calls("bmm.default")) {
    return false;
  }
  Id matrix = 0;
  const Id batch = node.inputs.back();
  const Graph& graph = matcher.graph();
  if (!matcher.matches(batch, perhaps("view.default", call("expand.default", {into(matrix)}))) ||
      graph.sizesOf(batch).size() != 3 ||
      !std::ranges::equal(graph.sizesOf(matrix), graph.sizesOf(batch) | std::views::drop(1))) {
    return false;
  }
  const Id rows = writer.call("contiguous.default", {{node.inputs.front()}});
  writer.call("matmul.default", {{rows}, {matrix}});
  return true;
}

bool mayBeDropped(const Node& node, const Graph& graph) {
  if (node.kind != Node::Kind::Call) {
    return node.kind == Node::Kind::MakeList;
  }
  return node.name.starts_with("aten::") && !node.op->hasTag(at::Tag::nondeterministic_seeded) &&
         inputsWrittenBy(node, graph).empty();
}

}  // namespace

void recompose(Graph& graph, const Ids& results) {
  std::vector<size_t> uses = graph.countUses();
  for (const Id id : results) {
    ++uses[id];
  }
  const std::vector<size_t> firstUses = uses;
  const auto isUsedIn = [](const std::vector<size_t>& counts, const Node& node) {
    return std::ranges::any_of(node.outputs, [&](Id id) { return counts[id] > 0; });
  };

  // From the last node on, so that those which only a replaced one used are known to be idle.
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  std::vector<Node> kept;
  Matcher matcher(graph, nodes);
  GraphWriter writer(graph);
  for (size_t position = nodes.size(); position-- > 0;) {
    Node& node = nodes[position];
    matcher.moveTo(position);
    writer.setSource(node.source);
    const bool isIdle = isUsedIn(firstUses, node) && !isUsedIn(uses, node);
    const bool goes = (isIdle && mayBeDropped(node, graph)) ||
                      recomposeAttention(node, matcher, writer) ||
                      recomposeSelectScatter(node, matcher, writer) ||
                      recomposeProductWithMatrix(node, matcher, writer);
    if (!goes) {
      kept.push_back(std::move(node));
      continue;
    }
    for (const Id id : node.inputs) {
      --uses[id];
    }
    uses.resize(graph.values.size());
    if (!graph.nodes.empty()) {
      graph.nodes.back().outputs = node.outputs;
    }
    for (Node& added : std::views::reverse(graph.nodes)) {
      for (const Id id : added.inputs) {
        ++uses[id];
      }
      kept.push_back(std::move(added));
    }
    graph.nodes.clear();
  }
  std::ranges::move(std::views::reverse(kept), std::back_inserter(graph.nodes));
}

}  // namespace fusewire::pt2
