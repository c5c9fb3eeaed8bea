#include <ATen/ops/cat.h>

#include <map>
#include <tuple>
#include <utility>

#include "fuser/frontend/export/aliases.h"
#include "fuser/frontend/export/folding.h"
#include "fuser/frontend/export/graph_writer.h"
#include "fuser/planning/backends.h"

namespace fusewire::pt2 {
namespace {

class LinearJoiner {
 public:
  LinearJoiner(Graph& graph, const Options& options)
      : graph_(&graph), options_(&options), writer_(graph), uses_(graph.countUses()) {}

  void run() {
    std::vector<Node> nodes = std::exchange(graph_->nodes, {});
    const std::vector<std::vector<size_t>> families = findFamilies(nodes);
    std::vector<bool> isJoined(nodes.size());
    for (size_t position = 0; position < nodes.size(); ++position) {
      if (families[position].size() > 1) {
        std::vector<Node> siblings;
        for (const size_t member : families[position]) {
          siblings.push_back(nodes[member]);
          isJoined[member] = true;
        }
        addJoined(siblings);
      } else if (!isJoined[position]) {
        graph_->nodes.push_back(std::move(nodes[position]));
      }
    }
  }

 private:
  /// Layers that agree in this can be joined: their input, the features and the dtype of their
  /// weights, and whether they have a bias.
  using Kinship = std::tuple<Id, int64_t, c10::ScalarType, bool>;

  /// At the first layer of each family, the positions of all. No write comes between them.
  std::vector<std::vector<size_t>> findFamilies(const std::vector<Node>& nodes) const {
    std::vector<std::vector<size_t>> families(nodes.size());
    std::map<Kinship, size_t> firsts;
    for (size_t position = 0; position < nodes.size(); ++position) {
      const Node& node = nodes[position];
      if (!node.bodies.empty() || !inputsWrittenBy(node, *graph_).empty()) {
        firsts.clear();
      } else if (const std::optional<Kinship> kinship = kinshipOf(node)) {
        families[firsts.try_emplace(*kinship, position).first->second].push_back(position);
      }
    }
    return families;
  }

  /// Undefined unless the argument is a constant tensor that nothing else reads.
  at::Tensor ownConstant(const Node& node, const char* name) const {
    const Id id = node.argument(name).value();
    const c10::IValue* value = graph_->constantAt(id);
    return value != nullptr && value->isTensor() && uses_[id] == 1 ? value->toTensor()
                                                                   : at::Tensor();
  }

  std::optional<Kinship> kinshipOf(const Node& node) const {
    if (!node.calls("linear.default")) {
      return std::nullopt;
    }
    const at::Tensor weight = ownConstant(node, "weight");
    if (!weight.defined() || weight.dim() != 2 ||
        !(weight.is_cpu() ? targetFor(Device(), *options_).isGpu : weight.is_cuda())) {
      return std::nullopt;
    }
    const at::Tensor bias = ownConstant(node, "bias");
    const c10::IValue* given = graph_->constantAt(node.argument("bias"));
    const bool hasNone = given != nullptr && given->isNone();
    const bool suits = bias.defined() && bias.sizes() == weight.sizes().slice(0, 1) &&
                       bias.options().type_equal(weight.options());
    if (!hasNone && !suits) {
      return std::nullopt;
    }
    return Kinship{node.inputs.front(), weight.size(1), weight.scalar_type(), suits};
  }

  /// The graph lets go of the parts.
  Operand concatenate(const std::vector<Node>& siblings, const char* name) {
    if (!ownConstant(siblings.front(), name).defined()) {
      return writer_.constant({});
    }
    std::vector<at::Tensor> parts;
    for (const Node& sibling : siblings) {
      parts.push_back(ownConstant(sibling, name));
      graph_->values[sibling.argument(name).value()].constant.reset();
    }
    return writer_.constant(at::cat(parts));
  }

  void addJoined(const std::vector<Node>& siblings) {
    std::vector<int64_t> widths;
    widths.reserve(siblings.size());
    for (const Node& sibling : siblings) {
      widths.push_back(ownConstant(sibling, "weight").size(0));
    }
    writer_.setSource(siblings.front().source);
    const Operand input{siblings.front().inputs.front()};
    const Operand all{writer_.call(
        "linear.default", {input, concatenate(siblings, "weight"), concatenate(siblings, "bias")})};
    int64_t start = 0;
    for (size_t position = 0; position < siblings.size(); ++position) {
      writer_.setSource(siblings[position].source);
      const int64_t end = start + widths[position];
      writer_.call("slice_copy.Tensor",
                   {all, writer_.constant(-1), writer_.constant(start), writer_.constant(end)});
      graph_->nodes.back().outputs = siblings[position].outputs;
      start = end;
    }
  }

  Graph* graph_;
  const Options* options_;
  GraphWriter writer_;
  std::vector<size_t> uses_;
};

}  // namespace

void joinSiblingLinears(Graph& graph, const Options& options) {
  LinearJoiner(graph, options).run();
}

}  // namespace fusewire::pt2
