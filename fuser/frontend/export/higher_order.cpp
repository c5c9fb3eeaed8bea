#include "fuser/frontend/export/higher_order.h"

#include <algorithm>
#include <map>

#include "fuser/frontend/export/bad_file.h"
#include "fuser/frontend/export/control_flow.h"
#include "fuser/frontend/export/functionalized.h"
#include "fuser/frontend/export/recomposition/recomposition.h"
#include "tensorexpr/support/vectors.h"

namespace fusewire::pt2 {
namespace {

std::vector<Operand> operandsOf(const Ids& ids) {
  std::vector<Operand> operands;
  for (const Id id : ids) {
    operands.push_back({id});
  }
  return operands;
}

std::vector<Type> typesOf(const Graph& graph, const Ids& ids) {
  std::vector<Type> types;
  for (const Id id : ids) {
    types.push_back(graph.values[id].type);
  }
  return types;
}

bool areAlike(std::span<const Type> a, std::span<const Type> b) {
  return std::ranges::equal(a, b, {}, &Type::kind, &Type::kind);
}

/// One call. Each public function reads the operators that have its order of arguments.
class HigherOrderCall {
 public:
  using Results = std::vector<Operand>;

  HigherOrderCall(std::string name, std::span<const json> inputs, GraphReader& reader)
      : name_(std::move(name)), inputs_(inputs), reader_(&reader), writer_(&reader.writer()) {}

  /// (predicate, true body, false body, operands)
  Results cond() {
    const Ids operands = list(3);
    Node node = flow(joined({single(0)}, operands), operands.size());
    node.bodies.push_back(body(1, operands));
    node.bodies.push_back(body(2, operands));
    node.makeAction = condAction;
    const std::vector<Type> results = resultsOf(node.bodies[0]);
    require(areAlike(results, resultsOf(node.bodies[1])), "its branches give different results");
    return operandsOf(writer_->add(std::move(node), results));
  }

  /// (condition, body, carried values, captures)
  Results whileLoop() {
    const Ids carried = list(2);
    const Ids captures = list(3);
    Node node = flow(joined(carried, captures), captures.size());
    node.bodies.push_back(body(0, node.inputs));
    node.bodies.push_back(body(1, node.inputs));
    node.loop = {.carried = carried.size()};
    const std::vector<Type> results = typesOf(writer_->graph(), carried);
    require(node.bodies[0].outputs.size() == 1, "its condition does not give one result");
    require(areAlike(results, resultsOf(node.bodies[1])), "its body does not give what it takes");
    return operandsOf(writer_->add(std::move(node), results));
  }

  /// (body, carried values, sequences, captures)
  Results scan() { return loopOver(list(1), list(2), list(3)); }

  /// (body, sequences, captures)
  Results map() { return loopOver({}, list(1), list(2)); }

  /// (body, sequences, captures). The body takes an earlier and a later item of each sequence.
  Results associativeScan() {
    const Ids sequences = list(1);
    const Ids captures = list(2);
    require(!sequences.empty(), "it has nothing to scan");
    Node node = flow(joined(sequences, captures), captures.size());
    node.bodies.push_back(body(0, joined(sequences, node.inputs)));
    node.makeAction = std::bind_front(associativeScanAction, sequences.size());
    const std::vector<Type> results = typesOf(writer_->graph(), sequences);
    require(areAlike(results, resultsOf(node.bodies[0])), "its body does not give what it takes");
    return operandsOf(writer_->add(std::move(node), results));
  }

  /// (device type, dtype, whether it is on, whether it caches, body, operands...)
  Results autocast() {
    const Ids operands = restFrom(5);
    const bool isOn = flag(2);
    if (!isOn && !reader_->nesting().isInAutocast) {
      return inlined(4, operands);
    }
    const c10::Device saved(textOf(argument(0).at("as_string")));
    const c10::Device device = reader_->file().placement.of(saved);
    require(device.is_cpu() || device.is_cuda(), "autocast is for the CPU and CUDA");
    const c10::ScalarType usual = device.is_cpu() ? c10::kBFloat16 : c10::kHalf;
    const json* chosen = findField(argument(1), "as_scalar_type");
    const Autocast mode{device.type(), isOn, chosen == nullptr ? usual : dtypeOf(*chosen)};

    Node node = flow(operands, operands.size());
    node.autocasts = true;
    node.bodies.push_back(body(4, operands, /*autocasts=*/true));
    node.makeAction = std::bind_front(autocastAction, mode);
    const std::vector<Type> results = resultsOf(node.bodies[0]);
    return operandsOf(writer_->add(std::move(node), results));
  }

  /// (whether gradients are on, body, operands...). No weight needs a gradient, so it is enough to
  /// detach the other operands.
  Results gradMode() {
    Ids operands = restFrom(2);
    const bool isOn = flag(0);
    for (Id& id : operands) {
      const Graph::Value& value = writer_->graph().values[id];
      if (!isOn && value.type.is(Type::Kind::Tensor) && !value.constant) {
        id = writer_->call("detach.default", {{id}});
      }
    }
    return inlined(1, operands);
  }

  /// (body, operands...)
  Results wrapper() { return inlined(0, restFrom(1)); }

  /// (body, name, operands...)
  Results subgraph() { return inlined(0, restFrom(2)); }

  /// (token, operator, arguments...). Effects keep their order without tokens, which are `None`.
  Results withEffects() {
    const c10::OperatorHandle op = operatorAt(1);
    Ids results = writer_->call(op, reader_->readOperands(inputs_.subspan(2)));
    const Id none = writer_->constant({}).id;
    return operandsOf(joined({none}, results.empty() ? Ids{none} : results));
  }

  /// (operator, keywords...)
  Results functionalized() {
    const c10::OperatorHandle op = operatorAt(0);
    Operands operands = reader_->readOperands(inputs_.subspan(1));
    return name_.ends_with("_v2") ? callOnCopiesOfBases(op, std::move(operands), *writer_)
                                  : callOnCopies(op, std::move(operands), *writer_);
  }

 private:
  const json& argument(size_t position) const {
    require(position < inputs_.size(), "it has too few arguments");
    return inputs_[position].at("arg");
  }

  Id single(size_t position) { return reader_->readOperand(argument(position)).single(); }
  Ids list(size_t position) { return reader_->readOperand(argument(position)).singles(); }

  bool flag(size_t position) const { return argument(position).at("as_bool").get<bool>(); }

  c10::OperatorHandle operatorAt(size_t position) const {
    return findTarget(textOf(argument(position).at("as_operator")));
  }

  /// The positional ones. The keywords of wrappers are hints for other compilers.
  Ids restFrom(size_t first) {
    Ids ids;
    for (size_t position = first; position < inputs_.size(); ++position) {
      if (textOf(inputs_[position].at("name")).empty()) {
        ids.push_back(single(position));
      }
    }
    return ids;
  }

  Ids readGraph(size_t position, Graph& target, const Ids& arguments, bool autocasts) {
    const auto [depth, isInAutocast] = reader_->nesting();
    GraphReader inner(argument(position).at("as_graph").at("graph"), target, reader_->file(),
                      {depth + 1, isInAutocast || autocasts});
    return inner.read(arguments);
  }

  Results inlined(size_t position, const Ids& operands) {
    return operandsOf(readGraph(position, writer_->graph(), operands, /*autocasts=*/false));
  }

  /// Its inputs have the types of `operands`.
  Graph body(size_t position, const Ids& operands, bool autocasts = false) {
    Graph graph;
    for (Type& type : typesOf(writer_->graph(), operands)) {
      graph.inputs.push_back(graph.addValue(std::move(type)));
      graph.values.back().name = fmt::format("{}_operand{}", name_, graph.inputs.size());
    }
    graph.outputs = readGraph(position, graph, graph.inputs, autocasts);
    recompose(graph, graph.outputs);
    return graph;
  }

  static std::vector<Type> resultsOf(const Graph& body) { return typesOf(body, body.outputs); }

  Node flow(Ids inputs, size_t captures) const {
    return {.kind = Node::Kind::Flow,
            .name = "higher_order::" + name_,
            .inputs = std::move(inputs),
            .captures = captures};
  }

  Results loopOver(const Ids& carried, const Ids& sequences, const Ids& captures) {
    require(!sequences.empty(), "it has nothing to loop over");
    Node node = flow(joined(joined(carried, sequences), captures), captures.size());
    node.bodies.push_back(body(0, node.inputs));
    node.loop = {carried.size(), sequences.size()};
    const std::vector<Type> results = resultsOf(node.bodies[0]);
    require(results.size() >= carried.size() && areAlike(std::span(results).first(carried.size()),
                                                         typesOf(writer_->graph(), carried)),
            "its body does not give what it takes");
    return operandsOf(writer_->add(std::move(node), results));
  }

  std::string name_;
  std::span<const json> inputs_;
  GraphReader* reader_;
  GraphWriter* writer_;
};

}  // namespace

std::vector<Operand> readHigherOrder(const std::string& name, std::span<const json> inputs,
                                     GraphReader& reader) {
  static const std::map<std::string, std::vector<Operand> (HigherOrderCall::*)()> kReaders = {
      {"cond", &HigherOrderCall::cond},
      {"while_loop", &HigherOrderCall::whileLoop},
      {"scan", &HigherOrderCall::scan},
      {"map_impl", &HigherOrderCall::map},
      {"associative_scan", &HigherOrderCall::associativeScan},
      {"wrap_with_autocast", &HigherOrderCall::autocast},
      {"wrap_with_set_grad_enabled", &HigherOrderCall::gradMode},
      {"tag_activation_checkpoint", &HigherOrderCall::wrapper},
      {"invoke_subgraph", &HigherOrderCall::subgraph},
      {"with_effects", &HigherOrderCall::withEffects},
      {"auto_functionalized", &HigherOrderCall::functionalized},
      {"auto_functionalized_v2", &HigherOrderCall::functionalized},
  };
  const auto found = kReaders.find(name);
  require(found != kReaders.end(), "it is a higher-order operator that Fusewire does not run");
  HigherOrderCall call(name, inputs, reader);
  return (call.*found->second)();
}

}  // namespace fusewire::pt2
