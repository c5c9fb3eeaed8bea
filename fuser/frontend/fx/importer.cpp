#include "fuser/frontend/fx/importer.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <bit>
#include <map>
#include <nlohmann/json.hpp>

#include "fuser/frontend/common/straight_line_builder.h"
#include "fuser/runtime/conversions.h"
#include "fuser/runtime/group.h"

namespace fusewire {
namespace {

using nlohmann::json;

Type readType(const json& type) {
  using Kind = Type::Kind;
  static const std::map<std::string, Kind> kKinds = {
      {"Tensor", Kind::Tensor}, {"int", Kind::Int},       {"float", Kind::Float},
      {"bool", Kind::Bool},     {"number", Kind::Number}, {"str", Kind::String},
      {"Device", Kind::Device}, {"NoneType", Kind::None}, {"Optional", Kind::Optional},
      {"List", Kind::List}};
  const auto kind = kKinds.find(type.is_array() ? type.at(0) : type);
  Type result{kind == kKinds.end() ? Kind::Other : kind->second};
  if (type.is_array()) {
    result.items.push_back(readType(type.at(1)));
  }
  return result;
}

/// JSON has no NaN or infinity, so a float comes as its bits.
double readFloat(const json& bits) {
  return std::bit_cast<double>(bits.get<int64_t>());
}

c10::IValue readConstant(const json& constant) {
  if (constant.is_null()) {
    return {};
  }
  if (constant.is_boolean()) {
    return constant.get<bool>();
  }
  if (constant.is_number()) {
    return constant.get<int64_t>();
  }
  if (constant.is_string()) {
    return constant.get<std::string>();
  }
  if (constant.contains("device")) {
    return c10::Device(constant.at("device").get<std::string>());
  }
  if (constant.contains("dtype")) {
    return c10::getStringToDtypeMap().at(constant.at("dtype").get<std::string>());
  }
  const double real = readFloat(constant.at("real"));
  if (constant.contains("imaginary")) {
    return c10::complex<double>(real, readFloat(constant.at("imaginary")));
  }
  return real;
}

std::optional<TracedTensor> readTracedTensor(const json& tensor) {
  const std::optional<DType> dtype =
      fromTorch(c10::getStringToDtypeMap().at(tensor.at("dtype").get<std::string>()));
  if (!dtype) {
    return std::nullopt;
  }
  TracedTensor traced{.dtype = *dtype, .strides = tensor.at("strides").get<std::vector<int64_t>>()};
  for (const json& size : tensor.at("sizes")) {
    traced.sizes.push_back({size.at(0), size.at(1)});
  }
  return traced;
}

std::optional<TracedCall> readTracedCall(const json& node) {
  if (!node.contains("traced")) {
    return std::nullopt;
  }
  const json& traced = node["traced"];
  TracedCall call;
  std::ranges::transform(traced.at("arguments"), std::back_inserter(call.arguments),
                         readTracedTensor);
  for (const json& result : traced.at("results")) {
    std::optional<TracedTensor> tensor = readTracedTensor(result);
    if (!tensor) {
      return std::nullopt;
    }
    call.results.push_back(std::move(*tensor));
  }
  for (const json& length : traced.at("lists")) {
    call.listLengths.push_back(length.is_null() ? std::nullopt
                                                : std::optional(length.get<size_t>()));
  }
  return call;
}

class FxImporter {
 public:
  FxImporter(const json& graph, const Options& options) : options_(&options), builder_(options) {
    readValues(graph);
    for (const json& node : graph.at("nodes")) {
      readNode(node);
    }
  }

  Module finish(const json& graph) && {
    for (const ValueId id : idsOf(graph.value("any_layout", json::array()))) {
      builder_.values().program().allowAnyLayout(id);
    }
    for (const ValueId id : idsOf(graph.value("any_width", json::array()))) {
      builder_.values().program().allowAnyWidth(id);
    }
    return std::move(builder_).finish(idsOf(graph.at("outputs")),
                                      graph.at("sources").get<std::vector<std::string>>());
  }

 private:
  void readValues(const json& graph) {
    ModuleBuilder& target = builder_.values();
    const json& values = graph.at("values");
    ids_.resize(values.size());
    for (const size_t input : graph.at("inputs")) {
      const json& value = values.at(input);
      ids_[input] = target.program().addInput(readType(value.at("type")), value.at("input"));
    }
    for (size_t position = 0; position < values.size(); ++position) {
      const json& value = values[position];
      Type type = readType(value.at("type"));
      if (value.contains("constant")) {
        ids_[position] = target.addConstant(readConstant(value["constant"]), std::move(type));
      } else if (!value.contains("input")) {
        ids_[position] = target.program().makeValue(std::move(type));
      }
    }
  }

  std::vector<ValueId> idsOf(const json& positions) const {
    std::vector<ValueId> ids;
    for (const size_t position : positions) {
      ids.push_back(ids_.at(position));
    }
    return ids;
  }

  void readNode(const json& node) {
    StraightLineBuilder::Wiring wiring{idsOf(node.at("inputs")), idsOf(node.at("outputs"))};
    if (node.contains("source")) {
      wiring.source = node["source"].get<size_t>();
    }
    if (node.contains("call")) {
      const std::string name = node["call"].at(0);
      const std::string overload = node["call"].at(1);
      builder_.addCall(
          c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), overload.c_str()),
          std::move(wiring), readTracedCall(node));
    } else if (node.contains("arithmetic")) {
      builder_.addArithmetic(node["arithmetic"], std::move(wiring));
    } else if (node.contains("loop")) {
      Bodies bodies;
      for (const json& body : node.at("bodies")) {
        bodies.push_back(std::make_shared<Group>(importFxGraph(body, *options_), *options_));
      }
      builder_.addLoop(node["loop"], {node.at("carried"), node.at("sequences")}, std::move(bodies),
                       std::move(wiring));
    } else if (node.contains("list")) {
      builder_.addMakeList(std::move(wiring));
    } else {
      builder_.addUnpackList(std::move(wiring));
    }
  }

  const Options* options_;
  StraightLineBuilder builder_;
  std::vector<ValueId> ids_;  ///< By position in "values".
};

}  // namespace

Module importFxGraph(const json& graph, const Options& options) {
  return FxImporter(graph, options).finish(graph);
}

}  // namespace fusewire
