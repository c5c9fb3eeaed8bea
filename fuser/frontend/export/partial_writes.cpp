#include "fuser/frontend/export/partial_writes.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "fuser/frontend/export/aliases.h"
#include "fuser/frontend/export/graph_writer.h"

namespace fusewire::pt2 {
namespace {

/// A write may end a plan, which takes as long as copying this much.
constexpr double kFewestBytes = 1 << 16;

/// An operator that gives a new version of its first argument.
struct WriteForm {
  const char* name;
  const char* inPlace = nullptr;
  /// Set in place of that: the view to which it copies its second argument, and which takes the
  /// rest.
  const char* view = nullptr;
  bool savesVersions = false;  ///< For its gradient.
};

constexpr std::array<WriteForm, 12> kWriteForms = {{
    {.name = "diagonal_scatter.default", .view = "diagonal.default"},
    {.name = "select_scatter.default", .view = "select.int"},
    {.name = "slice_scatter.default", .view = "slice.Tensor"},
    {"copy.default", "copy_.default"},
    {"index_put.default", "index_put_.default"},
    {"put.default", "put_.default"},
    {"scatter.src", "scatter_.src"},
    {"scatter.value", "scatter_.value"},
    {"scatter_add.default", "scatter_add_.default"},
    {"index_add.default", "index_add_.default"},
    {.name = "index_reduce.default", .inPlace = "index_reduce_.default", .savesVersions = true},
    {.name = "scatter_reduce.two", .inPlace = "scatter_reduce_.two", .savesVersions = true},
}};

const WriteForm* findWriteForm(const Node& node) {
  const auto* found = std::ranges::find_if(
      kWriteForms, [&](const WriteForm& form) { return node.calls(form.name); });
  return found == kWriteForms.end() ? nullptr : found;
}

bool makesViews(const Node& node, const Graph& graph) {
  if (node.kind != Node::Kind::Call) {
    return node.kind == Node::Kind::UnpackList;
  }
  const std::vector<c10::Argument>& results = node.op->schema().returns();
  return results.size() == 1 && results.front().alias_info() != nullptr &&
         inputsWrittenBy(node, graph).empty() && node.name != "aten::as_strided";
}

bool isReshape(const Node& node) {
  return node.calls("view.default") || node.calls("reshape.default");
}

/// Whether it gives a view that has each element once.
bool rearranges(const Node& node) {
  return isReshape(node) || node.calls("permute.default") || node.calls("unsqueeze.default") ||
         node.calls("squeeze.dims");
}

/// A node that takes a version or a view of it, and makes no view.
struct Reading {
  size_t position = 0;
  Id value = 0;
};

/// The nodes that do one write: the first makes the version, and each next one the part that the
/// one before it stores, as in `cache[layer][positions] = x`.
using Nest = std::vector<size_t>;

class Versions {
 public:
  /// `results` outlive the graph.
  Versions(Graph& graph, const Ids& results)
      : graph_(&graph),
        producers_(graph.values.size()),
        users_(graph.values.size()),
        changes_(graph.nodes.size()) {
    for (size_t position = 0; position < graph.nodes.size(); ++position) {
      for (const Id id : graph.nodes[position].inputs) {
        users_[id].push_back(position);
      }
      for (const Id id : graph.nodes[position].outputs) {
        producers_[id] = position;
      }
    }
    for (const Id id : results) {
      users_[id].push_back(graph.nodes.size());
    }
  }

  /// False if it changes nothing.
  bool moveIntoTarget(const Write& write) {
    // Each version lies like the one before it, so only then do the views on the way cancel.
    if (graph_->values[write.value].example != graph_->values[write.target].example) {
      return false;
    }
    std::vector<size_t> reshapes;
    std::vector<std::pair<Nest, std::vector<Reading>>> steps;
    for (Id version = wholeOf(write.value, reshapes); version != write.target;) {
      const Nest nest = findNest(version);
      if (nest.empty()) {
        return false;
      }
      version = wholeOf(node(nest.front()).inputs.front(), reshapes);
      std::optional<std::vector<Reading>> readings = findReadings(version, nest);
      if (!readings) {
        return false;
      }
      steps.emplace_back(nest, std::move(*readings));
    }
    if (steps.empty()) {
      return false;
    }
    for (const auto& [nest, readings] : steps) {
      doInPlace(nest, readings);
    }
    for (const size_t position : reshapes) {
      changes_[position].mustBeView = true;
    }
    return true;
  }

  void moveLocals() {
    const std::vector<bool> isChangeable = findChangeable(*graph_);
    for (size_t position = graph_->nodes.size(); position-- > 0;) {
      const Ids& outputs = node(position).outputs;
      const Nest nest = outputs.empty() ? Nest() : findNest(outputs.front());
      if (nest.empty()) {
        continue;
      }
      std::vector<size_t> reshapes;
      const Id old = wholeOf(node(position).inputs.front(), reshapes);
      const auto saves = [&](size_t each) { return findWriteForm(node(each))->savesVersions; };
      if (!isVersion(old) || isChangeable[old] || saves(*producers_[old]) || saves(nest.back())) {
        continue;
      }
      if (const std::optional<std::vector<Reading>> readings = findReadings(old, nest)) {
        doInPlace(nest, *readings);
        copyForGradients(nest, *readings);
      }
    }
    for (const Node& each : graph_->nodes) {
      detachSource(each);
    }
  }

  /// Gives, for each value, the one that now stands for it.
  Ids apply() && {
    Ids replacements(graph_->values.size());
    std::iota(replacements.begin(), replacements.end(), 0);
    std::vector<Node> nodes = std::exchange(graph_->nodes, {});
    GraphWriter writer(*graph_);
    for (size_t position = 0; position < nodes.size(); ++position) {
      Node& each = nodes[position];
      const Change& change = changes_[position];
      writer.setSource(each.source);
      for (size_t input = 0; input < each.inputs.size(); ++input) {
        const Id id = replacements[each.inputs[input]];
        each.inputs[input] =
            change.copied.contains(input) ? writer.call("clone.default", {{id}}) : id;
      }
      if (change.isInPlace) {
        replacements[each.outputs.front()] = each.inputs.front();
      }
      emit(std::move(each), change, writer);
    }
    for (Id& id : graph_->outputs) {
      id = replacements[id];
    }
    return replacements;
  }

 private:
  struct Change {
    bool isInPlace = false;
    bool isDone = false;      ///< Its source already lies in the part that it writes.
    bool mustBeView = false;  ///< A write goes through it.
    std::set<size_t> copied;  ///< The positions of the inputs of which it gets copies.
  };

  const Node& node(size_t position) const { return graph_->nodes[position]; }

  /// The tensor that `id` rearranges. Adds the positions of the reshapes on the way.
  Id wholeOf(Id id, std::vector<size_t>& reshapes) const {
    while (producers_[id] && rearranges(node(*producers_[id]))) {
      const size_t position = *producers_[id];
      if (isReshape(node(position))) {
        reshapes.push_back(position);
      }
      id = node(position).inputs.front();
    }
    return id;
  }

  /// Whether a write to a part gives it.
  bool isVersion(Id id) const {
    return producers_[id] && findWriteForm(node(*producers_[id])) != nullptr &&
           !node(*producers_[id]).calls("copy.default");
  }

  /// Empty unless `version` is worth writing in place, and would then have the same layout.
  Nest findNest(Id version) const {
    if (!isVersion(version) || changes_[*producers_[version]].isInPlace ||
        changes_[*producers_[version]].copied.contains(0)) {
      return {};
    }
    Nest nest = {*producers_[version]};
    const Graph::Value& value = graph_->values[version];
    if (value.bytes.value_or(kFewestBytes) < kFewestBytes ||
        value.example != graph_->values[node(nest.front()).inputs.front()].example) {
      return {};
    }
    for (std::optional<size_t> inner = findSourceWrite(node(nest.back()));
         inner && isPartWrittenBy(node(*inner).inputs.front(), node(nest.back()));
         inner = findSourceWrite(node(nest.back()))) {
      nest.push_back(*inner);
    }
    return nest;
  }

  /// The write that gives nothing but the part which `outer` stores.
  std::optional<size_t> findSourceWrite(const Node& outer) const {
    const WriteForm* form = findWriteForm(outer);
    if (form == nullptr || form->view == nullptr || users_[outer.inputs[1]].size() != 1) {
      return std::nullopt;
    }
    const std::optional<size_t> source = producers_[outer.inputs[1]];
    return source && findWriteForm(node(*source)) != nullptr ? source : std::nullopt;
  }

  bool isPartWrittenBy(Id part, const Node& write) const {
    Ids arguments = write.inputs;
    arguments.erase(arguments.begin() + 1);
    return producers_[part] && node(*producers_[part]).calls(findWriteForm(write)->view) &&
           areSame(node(*producers_[part]).inputs, arguments, kMaxViewDepth);
  }

  /// The file has a constant of its own, and makes a view anew, for each use.
  bool areSame(const Ids& first, const Ids& second, int depth) const {
    return depth > 0 && std::ranges::equal(first, second, [&](Id a, Id b) {
             const c10::IValue* constant = graph_->constantAt(a);
             if (a == b || (constant != nullptr && graph_->constantAt(b) != nullptr)) {
               return a == b || (!constant->isTensor() && *constant == *graph_->constantAt(b));
             }
             if (!producers_[a] || !producers_[b]) {
               return false;
             }
             const Node& one = node(*producers_[a]);
             const Node& other = node(*producers_[b]);
             // Two reshapes may be two copies.
             return (one.calls("select.int") || one.calls("slice.Tensor") ||
                     (rearranges(one) && !isReshape(one))) &&
                    one.op == other.op && areSame(one.inputs, other.inputs, depth - 1);
           });
  }

  /// Nothing if one would see what `nest` writes, or depends on where `version` lies.
  std::optional<std::vector<Reading>> findReadings(Id version, const Nest& nest) const {
    std::vector<Reading> readings;
    std::set<Id> seen = {version};
    for (Ids waiting = {version}; !waiting.empty();) {
      const Id id = waiting.back();
      waiting.pop_back();
      for (const size_t position : users_[id]) {
        if (position == graph_->nodes.size() || node(position).name == "aten::as_strided") {
          return std::nullopt;
        }
        const Node& user = node(position);
        if (!makesViews(user, *graph_) && !user.name.starts_with("aten::sym_")) {
          if (position > nest.back() && !onlyOverwrites(position, id, nest)) {
            return std::nullopt;
          }
          readings.push_back({position, id});
        }
        if (std::ranges::count(inputsAliasedBy(user, *graph_), id) > 0) {
          std::ranges::copy_if(user.outputs, std::back_inserter(waiting), [&](Id output) {
            return graph_->values[output].type.holdsTensors() && seen.insert(output).second;
          });
        }
      }
    }
    return readings;
  }

  bool onlyOverwrites(size_t position, Id id, const Nest& nest) const {
    return std::ranges::count(nest, position) > 0 && node(position).inputs.front() == id;
  }

  void giveCopy(const Reading& reading, size_t firstInput) {
    const Ids& inputs = node(reading.position).inputs;
    for (size_t input = firstInput; input < inputs.size(); ++input) {
      if (inputs[input] == reading.value &&
          graph_->values[reading.value].type.is(Type::Kind::Tensor)) {
        changes_[reading.position].copied.insert(input);
      }
    }
  }

  void doInPlace(const Nest& nest, const std::vector<Reading>& readings) {
    for (const size_t position : nest) {
      changes_[position].isInPlace = true;
      changes_[position].isDone = position != nest.back();
    }
    detachSource(node(nest.back()));
    // No other operand may overlap the target. Indices come in a list.
    for (const Reading& reading : readings) {
      const bool isList = node(reading.position).kind == Node::Kind::MakeList;
      const Ids& operands = node(nest.back()).inputs;
      if (reading.position == nest.back()) {
        giveCopy(reading, 1);
      } else if (isList && std::ranges::count(operands, node(reading.position).outputs[0]) > 0) {
        giveCopy(reading, 0);
      }
    }
  }

  /// Autograd may keep what a node reads, and raises if that changes. Plans fuse these copies away.
  void copyForGradients(const Nest& nest, const std::vector<Reading>& readings) {
    for (const Reading& reading : readings) {
      if (std::ranges::count(nest, reading.position) == 0) {
        giveCopy(reading, 0);
      }
    }
  }

  /// A new version of a view keeps its strides, and so comes with a copy of all its memory.
  void detachSource(const Node& outer) {
    const std::optional<size_t> inner = findSourceWrite(outer);
    if (inner && !changes_[*inner].isInPlace) {
      changes_[*inner].copied.insert(0);
    }
  }

  void emit(Node each, const Change& change, GraphWriter& writer) const {
    const WriteForm* form = change.isInPlace ? findWriteForm(each) : nullptr;
    if (form == nullptr && !change.mustBeView) {
      graph_->nodes.push_back(std::move(each));
      return;
    }
    std::vector<Operand> operands;
    for (const Id id : each.inputs) {
      operands.push_back({id});
    }
    if (form == nullptr) {
      writer.call("view.default", std::move(operands));
      graph_->nodes.back().outputs = each.outputs;
    } else if (form->inPlace != nullptr) {
      writer.call(form->inPlace, std::move(operands));
    } else if (!change.isDone) {
      operands.erase(operands.begin() + 1);
      const Id part = writer.call(form->view, std::move(operands));
      writer.call("copy_.default", {{part}, {each.inputs[1]}});
    }
  }

  static constexpr int kMaxViewDepth = 8;

  Graph* graph_;
  std::vector<std::optional<size_t>> producers_;  ///< By value.
  std::vector<std::vector<size_t>> users_;  ///< By value. The caller comes after the last node.
  std::vector<Change> changes_;             ///< By node.
};

}  // namespace

void writeTargetsInPlace(Graph& graph, std::vector<Write>& writes) {
  Ids results = graph.outputs;
  std::ranges::transform(writes, std::back_inserter(results), &Write::value);
  Versions versions(graph, results);
  for (Write& write : writes) {
    if (versions.moveIntoTarget(write)) {
      write.value = write.target;
    }
  }
  const Ids replacements = std::move(versions).apply();
  for (Write& write : writes) {
    write.value = replacements[write.value];
  }
}

void writeLocalsInPlace(Graph& graph) {
  Versions versions(graph, graph.outputs);
  versions.moveLocals();
  std::move(versions).apply();
}

}  // namespace fusewire::pt2
