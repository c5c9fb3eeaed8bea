#include "fuser/frontend/export/recomposition/recomposition.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <ranges>
#include <unordered_set>

#include "fuser/frontend/export/aliases.h"
#include "fuser/frontend/export/graph_writer.h"
#include "fuser/frontend/export/recomposition/attention.h"
#include "fuser/frontend/export/recomposition/patterns.h"

namespace fusewire::pt2 {
namespace {

/// Nothing unless it is a constant integer from 0 up.
std::optional<int64_t> naturalAt(const Graph& graph, Id id) {
  const c10::IValue* constant = graph.constantAt(id);
  const bool isNatural = constant != nullptr && constant->isInt() && constant->toInt() >= 0;
  return isNatural ? std::optional(constant->toInt()) : std::nullopt;
}

/// Whether `index` is within a dimension of `size`, by their values or because `part` is computed
/// from a selection at it. A model's own `where` may compare with any number.
bool isInRange(Matcher& matcher, Id part, Id index, const std::string& size) {
  const Graph& graph = matcher.graph();
  const std::optional<int64_t> position = naturalAt(graph, index);
  int64_t length = 0;
  if (position && std::from_chars(size.data(), size.data() + size.size(), length).ptr ==
                      size.data() + size.size()) {
    return *position < length;
  }
  Id source = 0;
  Id dim = 0;
  Id selected = 0;
  const Node* producer = matcher.producerOf(part);
  if (producer == nullptr || producer->inputs.empty() ||
      !matcher.matches(producer->inputs.front(),
                       call("select.int", {into(source), into(dim), into(selected)}))) {
    return false;
  }
  const Sizes& sizes = graph.sizesOf(source);
  const int64_t along = naturalAt(graph, dim).value_or(std::ssize(sizes));
  return along < std::ssize(sizes) && sizes[along] == size &&
         (position ? position == naturalAt(graph, selected)
                   : selected == index && graph.constantAt(index) == nullptr);
}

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
      !naturalAt(graph, dim) || !graph.values[index].type.is(Type::Kind::Int)) {
    return false;
  }
  const Id whole = node.inputs.back();
  Example example = graph.values[whole].example;
  if (graph.values[result].example.strides.empty()) {
    example.strides.clear();
  }
  const int64_t along = *naturalAt(graph, dim);
  if (along >= std::ssize(example.sizes) || example != graph.values[result].example ||
      example.dtype != graph.values[part].example.dtype) {
    return false;
  }
  Sizes ofSlab = example.sizes;
  Sizes ofLine(ofSlab.size(), "1");
  std::swap(ofSlab[along], ofLine[along]);
  if (graph.sizesOf(slab) != ofSlab || graph.sizesOf(line) != ofLine ||
      !isInRange(matcher, part, index, example.sizes[along])) {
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
  Id expansion = 0;
  const Id batch = node.inputs.back();
  const Graph& graph = matcher.graph();
  const Pattern repeated = into(expansion, call("expand.default", {into(matrix)}));
  const auto endsInMatrix = [&](Id id) {
    const std::span sizes(graph.sizesOf(id));
    return sizes.size() >= 2 && std::ranges::equal(graph.sizesOf(matrix), sizes.last(2));
  };
  if (!matcher.matches(batch, perhaps("view.default", repeated)) ||
      graph.sizesOf(batch).size() != 3 || !endsInMatrix(batch) || !endsInMatrix(expansion)) {
    return false;
  }
  const Id rows = writer.call("contiguous.default", {{node.inputs.front()}});
  writer.call("matmul.default", {{rows}, {matrix}});
  return true;
}

// A write through a view ends in `select_scatter` or `slice_scatter`, however the model made that
// view. It can be done in place once the view is spelt likewise.

/// `unbind` becomes `squeeze(slice(whole, dim, index, index + 1), dim)`.
bool recomposeSelect(const Node& node, Matcher& matcher, GraphWriter& writer) {
  if (!node.calls("squeeze.dims")) {
    return false;
  }
  Id whole = 0;
  Id dim = 0;
  Id start = 0;
  const Id slab = node.inputs.front();
  const Graph& graph = matcher.graph();
  if (!matcher.matches(slab, call("slice.Tensor", {into(whole), into(dim), into(start)}))) {
    return false;
  }
  const std::optional<int64_t> along = naturalAt(graph, dim);
  const std::optional<int64_t> index = naturalAt(graph, start);
  if (!along || !index || *along >= std::ssize(graph.sizesOf(slab)) ||
      graph.sizesOf(slab)[*along] != "1" ||
      !matcher.matches(node.inputs.back(), integers({*along}))) {
    return false;
  }
  writer.call("select.int", {{whole}, {dim}, {start}});
  return true;
}

/// `chunk` and `split` become `split_with_sizes`.
bool recomposeSlices(const Node& node, Matcher& matcher, GraphWriter& writer) {
  Id whole = 0;
  Id sizes = 0;
  Id dim = 0;
  const Graph& graph = matcher.graph();
  if (node.kind != Node::Kind::UnpackList ||
      !matcher.matches(node.inputs.front(),
                       call("split_with_sizes.default", {into(whole), into(sizes), into(dim)})) ||
      graph.constantAt(sizes) == nullptr) {
    return false;
  }
  const std::vector<int64_t> lengths = graph.constantAt(sizes)->toIntVector();
  const auto isPlausible = [](int64_t length) { return length >= 0 && length <= INT32_MAX; };
  if (lengths.size() != node.outputs.size() || !std::ranges::all_of(lengths, isPlausible)) {
    return false;
  }
  int64_t start = 0;
  for (const int64_t length : lengths) {
    writer.call("slice.Tensor",
                {{whole}, {dim}, writer.constant(start), writer.constant(start + length)});
    start += length;
  }
  return true;
}

/// It writes calls, of which the last give the node's results, or else it writes nothing.
using Recipe = bool (*)(const Node&, Matcher&, GraphWriter&);

constexpr std::array<Recipe, 5> kRecipes = {recomposeAttention, recomposeSelectScatter,
                                            recomposeProductWithMatrix, recomposeSelect,
                                            recomposeSlices};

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
  std::unordered_set<Id> stored;  // In a part of another tensor.
  const auto keep = [&](Node& node) {
    if (node.calls("select_scatter.default") || node.calls("slice_scatter.default")) {
      stored.insert(node.inputs[1]);
    }
    kept.push_back(std::move(node));
  };
  Matcher matcher(graph, nodes);
  GraphWriter writer(graph);
  for (size_t position = nodes.size(); position-- > 0;) {
    Node& node = nodes[position];
    matcher.moveTo(position);
    writer.setSource(node.source);
    const bool isIdle = isUsedIn(firstUses, node) && !isUsedIn(uses, node);
    if (node.outputs.size() == 1 && uses[node.outputs[0]] == 1 &&
        stored.contains(node.outputs[0])) {
      graph.values[node.outputs[0]].example.strides.clear();
    }
    const auto applies = [&](Recipe recipe) { return recipe(node, matcher, writer); };
    const bool goes =
        (isIdle && mayBeDropped(node, graph)) || std::ranges::any_of(kRecipes, applies);
    if (!goes) {
      keep(node);
      continue;
    }
    for (const Id id : node.inputs) {
      --uses[id];
    }
    uses.resize(graph.values.size());
    Ids unassigned = node.outputs;
    for (Node& added : std::views::reverse(graph.nodes)) {
      if (!unassigned.empty()) {
        added.outputs = {unassigned.back()};
        unassigned.pop_back();
      }
      for (const Id id : added.inputs) {
        ++uses[id];
      }
      keep(added);
    }
    graph.nodes.clear();
  }
  std::ranges::move(std::views::reverse(kept), std::back_inserter(graph.nodes));
}

}  // namespace fusewire::pt2
