#include "fuser/frontend/export/compiler.h"

#include <unordered_map>

#include "fuser/frontend/common/straight_line_builder.h"
#include "fuser/frontend/export/aliases.h"
#include "fuser/frontend/export/folding.h"
#include "fuser/frontend/export/partial_writes.h"
#include "fuser/frontend/export/rewrites.h"
#include "fuser/frontend/export/traced_calls.h"
#include "fuser/runtime/group.h"

namespace fusewire::pt2 {
namespace {

/// So that the bodies' weights are constants of their own groups, and may be packed.
void moveConstantsIntoBodies(Node& node, const Graph& graph) {
  const Ids captures(node.inputs.end() - static_cast<ptrdiff_t>(node.captures), node.inputs.end());
  const auto isConstant = [&](Id id) { return graph.constantAt(id) != nullptr; };
  for (Graph& body : node.bodies) {
    const size_t first = body.inputs.size() - captures.size();
    for (size_t position = 0; position < captures.size(); ++position) {
      body.values[body.inputs[first + position]].constant =
          graph.values[captures[position]].constant;
    }
    std::erase_if(body.inputs, [&](Id id) { return body.constantAt(id) != nullptr; });
  }
  node.inputs.resize(node.inputs.size() - captures.size());
  std::ranges::remove_copy_if(captures, std::back_inserter(node.inputs), isConstant);
  node.captures -= std::ranges::count_if(captures, isConstant);
}

class GraphCompiler {
 public:
  GraphCompiler(Graph graph, const Options& options, bool isInAutocast)
      : graph_(std::move(graph)),
        options_(&options),
        isInAutocast_(isInAutocast),
        builder_(options) {}

  std::shared_ptr<Group> run() && {
    relaxViews(graph_);
    if (!isInAutocast_) {  // It would choose other dtypes than folding does.
      foldConstants(graph_);
      foldBatchNorms(graph_);
      joinSiblingLinears(graph_, *options_);
    }
    writeLocalsInPlace(graph_);
    ids_.resize(graph_.values.size());
    for (const Id id : graph_.inputs) {
      ids_[id] =
          builder_.values().program().addInput(graph_.values[id].type, graph_.values[id].name);
    }
    const TracedCalls traced(graph_);
    for (Node& node : graph_.nodes) {
      add(node, traced);
    }
    Module module = std::move(builder_).finish(idsOf(graph_.outputs), std::move(sources_));
    return std::make_shared<Group>(std::move(module), *options_);
  }

 private:
  void add(Node& node, const TracedCalls& traced) {
    if (node.kind == Node::Kind::Flow) {
      moveConstantsIntoBodies(node, graph_);
    }
    StraightLineBuilder::Wiring wiring{
        .inputs = idsOf(node.inputs),
        .outputs = idsOf(node.outputs),
        .source = positionOf(node.source.get()),
        .hasEffects = node.kind == Node::Kind::Flow || !inputsWrittenBy(node, graph_).empty()};
    switch (node.kind) {
      case Node::Kind::Call:
        builder_.addCall(*node.op, std::move(wiring), traced.describe(node));
        break;
      case Node::Kind::MakeList:
        builder_.addMakeList(std::move(wiring));
        break;
      case Node::Kind::UnpackList:
        builder_.addUnpackList(std::move(wiring));
        break;
      case Node::Kind::Arithmetic:
        builder_.addArithmetic(node.name, std::move(wiring), node.action);
        break;
      case Node::Kind::Action:
        builder_.addAction(node.name, "it has no lowering in this form", node.action,
                           std::move(wiring));
        break;
      case Node::Kind::Flow:
        if (node.loop) {
          builder_.addLoop(node.name, *node.loop, compileBodies(node), std::move(wiring));
        } else {
          builder_.addAction(node.name, kHasBodies, node.makeAction(compileBodies(node)),
                             std::move(wiring));
        }
    }
  }

  Bodies compileBodies(Node& node) const {
    Bodies bodies;
    for (Graph& body : node.bodies) {
      bodies.push_back(
          GraphCompiler(std::move(body), *options_, isInAutocast_ || node.autocasts).run());
    }
    return bodies;
  }

  /// A value enters the program when it is first named, so unused weights stay out.
  std::vector<ValueId> idsOf(const Ids& ids) {
    std::vector<ValueId> results;
    for (const Id id : ids) {
      const Graph::Value& value = graph_.values[id];
      if (!ids_[id]) {
        ids_[id] = value.constant ? builder_.values().addConstant(*value.constant, value.type)
                                  : builder_.values().program().makeValue(value.type);
      }
      results.push_back(*ids_[id]);
    }
    return results;
  }

  std::optional<size_t> positionOf(const std::string* source) {
    if (source == nullptr) {
      return std::nullopt;
    }
    const auto [known, isNew] = positions_.try_emplace(*source, sources_.size());
    if (isNew) {
      sources_.push_back(*source);
    }
    return known->second;
  }

  Graph graph_;
  const Options* options_;
  bool isInAutocast_;
  StraightLineBuilder builder_;
  std::vector<std::optional<ValueId>> ids_;  ///< By the graph's values.
  std::vector<std::string> sources_;
  std::unordered_map<std::string_view, size_t> positions_;  ///< In `sources_`.
};

}  // namespace

std::shared_ptr<Group> compile(Graph graph, const Options& options) {
  return GraphCompiler(std::move(graph), options, /*isInAutocast=*/false).run();
}

}  // namespace fusewire::pt2
