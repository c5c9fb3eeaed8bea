#include "fuser/frontend/export/program_reader.h"

#include <unordered_map>
#include <unordered_set>

#include "fuser/frontend/export/aliases.h"
#include "fuser/frontend/export/bad_file.h"
#include "fuser/frontend/export/graph_reader.h"
#include "fuser/frontend/export/recomposition/recomposition.h"
#include "fuser/frontend/export/rewrites.h"

namespace fusewire::pt2 {
namespace {

class MainGraphReader {
 public:
  MainGraphReader(const std::vector<DeclaredInput>& inputs, Weights& weights)
      : declared_(&inputs), weights_(&weights) {}

  MainGraph read(const json& module, const Placement& placement) && {
    const json& signature = module.at("signature");
    Ids arguments;
    for (const json& spec : itemsOf(signature.at("input_specs"))) {
      arguments.push_back(readInput(Choice(spec)));
    }
    FileContext file{placement};
    const Ids results = GraphReader(module.at("graph"), graph_, file, {}).read(arguments);

    const json::array_t& specs = itemsOf(signature.at("output_specs"));
    require(specs.size() == results.size(), "its graph has {} outputs, but its signature {}",
            results.size(), specs.size());
    for (size_t position = 0; position < specs.size(); ++position) {
      readOutput(Choice(specs[position]), results[position]);
    }
    recompose(graph_, results);
    addWrites(graph_, std::move(writes_));
    std::vector<StateTensor> state = takeState();
    return {std::move(graph_), std::move(state)};
  }

 private:
  Id readInput(const Choice& spec) {
    if (spec.tag == "user_input" || spec.tag == "constant_input") {
      return readUserInput(spec);
    }
    if (spec.tag == "token") {
      return graph_.addConstant({});
    }
    require(spec.tag != "custom_obj", "it has a pickled object, and Fusewire unpickles nothing");
    require(spec.tag == "parameter" || spec.tag == "buffer" || spec.tag == "tensor_constant",
            "it has an input of the unknown kind {}", spec.tag);
    const std::string& name = textOf(spec.value.at(spec.tag + "_name"));
    const at::Tensor tensor = weights_->find(name);
    const auto [known, isNew] = byTensor_.try_emplace(tensor.unsafeGetTensorImpl());
    if (isNew) {
      known->second = graph_.addConstant(tensor);
      graph_.values.back().name = name;
      weightIds_.push_back(known->second);
    }
    return weightsByName_[name] = known->second;
  }

  Id readUserInput(const Choice& spec) {
    const DeclaredInput& input = declared_->at(graph_.inputs.size());
    const bool isTensor = input.kind == DeclaredInput::Kind::Tensor;
    const bool isInt = input.kind == DeclaredInput::Kind::Int;
    const Id id = graph_.addValue({isTensor ? Type::Kind::Tensor
                                   : isInt  ? Type::Kind::Int
                                            : Type::Kind::Other});
    graph_.values[id].name = input.name;
    graph_.inputs.push_back(id);
    if (isTensor) {
      inputsByName_[textOf(spec.value.at("arg").at("as_tensor").at("name"))] = id;
    }
    return isTensor || isInt ? id : graph_.addConstant(input.constant);
  }

  void readOutput(const Choice& spec, Id value) {
    const auto write = [&](const std::unordered_map<std::string, Id>& targets, const char* field) {
      const std::string& name = textOf(spec.value.at(field));
      require(targets.contains(name), "it writes to {}, which it does not have", name);
      writes_.push_back({targets.at(name), value});
    };
    if (spec.tag == "user_output") {
      graph_.outputs.push_back(value);
    } else if (spec.tag == "buffer_mutation") {
      write(weightsByName_, "buffer_name");
    } else if (spec.tag == "parameter_mutation") {
      write(weightsByName_, "parameter_name");
    } else if (spec.tag == "user_input_mutation") {
      write(inputsByName_, "user_input_name");
    } else {
      require(spec.tag == "token", "it has an output of the kind {}, so it is not for inference",
              spec.tag);
    }
  }

  /// Makes inputs of the weights whose memory may change.
  std::vector<StateTensor> takeState() {
    const auto memoryOf = [&](Id id) {
      return graph_.constantAt(id)->toTensor().storage().unsafeGetStorageImpl();
    };
    const std::vector<bool> isChangeable = findChangeable(graph_);
    std::unordered_set<const c10::StorageImpl*> changing;
    for (const Id id : weightIds_) {
      if (isChangeable[id]) {
        changing.insert(memoryOf(id));
      }
    }
    std::vector<StateTensor> state;
    for (const Id id : weightIds_) {
      if (changing.contains(memoryOf(id))) {
        Graph::Value& value = graph_.values[id];
        state.push_back({value.name, std::exchange(value.constant, std::nullopt)->toTensor()});
        graph_.inputs.push_back(id);
      }
    }
    return state;
  }

  const std::vector<DeclaredInput>* declared_;
  Weights* weights_;
  Graph graph_;
  Ids weightIds_;
  std::unordered_map<const c10::TensorImpl*, Id> byTensor_;
  std::unordered_map<std::string, Id> weightsByName_;
  std::unordered_map<std::string, Id> inputsByName_;  ///< By their names in the graph.
  std::vector<Write> writes_;
};

}  // namespace

MainGraph readMainGraph(const json& module, const std::vector<DeclaredInput>& inputs,
                        Weights& weights, const Placement& placement) {
  return MainGraphReader(inputs, weights).read(module, placement);
}

}  // namespace fusewire::pt2
