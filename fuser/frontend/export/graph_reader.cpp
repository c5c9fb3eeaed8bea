#include "fuser/frontend/export/graph_reader.h"

#include <map>

#include "fuser/frontend/export/bad_file.h"
#include "fuser/frontend/export/higher_order.h"
#include "fuser/frontend/export/traced_calls.h"

namespace fusewire::pt2 {
namespace {

/// A cause that has the name of its node already.
class BadNode : public BadFile {
 public:
  using BadFile::BadFile;
};

std::optional<Type::Kind> findSymbolicKind(const std::string& tag) {
  static const std::map<std::string, Type::Kind> kKinds = {{"as_sym_int", Type::Kind::Int},
                                                           {"as_sym_float", Type::Kind::Float},
                                                           {"as_sym_bool", Type::Kind::Bool}};
  const auto found = kKinds.find(tag);
  return found == kKinds.end() ? std::nullopt : std::optional(found->second);
}

/// The tag of the items, for that of a list.
std::optional<std::string> findItemTag(const std::string& tag) {
  static const std::map<std::string, std::string> kOfLists = {{"as_nested_tensors", "as_tensors"},
                                                              {"as_int_lists", "as_ints"},
                                                              {"as_float_lists", "as_floats"}};
  if (const auto found = kOfLists.find(tag); found != kOfLists.end()) {
    return found->second;
  }
  return tag.ends_with('s') ? std::optional(tag.substr(0, tag.size() - 1)) : std::nullopt;
}

/// Nothing if a size is dynamic.
std::optional<double> bytesOf(const json& meta) {
  double bytes = c10::elementSize(dtypeOf(meta.at("dtype")));
  for (const json& size : itemsOf(meta.at("sizes"))) {
    const json* fixed = findField(size, "as_int");
    if (fixed == nullptr) {
      return std::nullopt;
    }
    bytes *= integerOf(*fixed);
  }
  return bytes;
}

Sizes textsOf(const json& numbers) {
  Sizes texts;
  for (const json& number : itemsOf(numbers)) {
    const json* fixed = findField(number, "as_int");
    texts.push_back(fixed != nullptr ? std::to_string(integerOf(*fixed))
                                     : textOf(number.at("as_expr").at("expr_str")));
  }
  return texts;
}

Example exampleOf(const json& meta) {
  Example example{dtypeOf(meta.at("dtype")), textsOf(meta.at("sizes")),
                  textsOf(meta.at("strides"))};
  example.strides.resize(example.sizes.size());
  for (size_t dim = 0; dim < example.sizes.size(); ++dim) {
    if (example.sizes[dim] == "1") {
      example.strides[dim].clear();
    }
  }
  return example;
}

}  // namespace

GraphReader::GraphReader(const json& source, Graph& target, FileContext& file, Nesting nesting)
    : source_(&source), writer_(target), file_(&file), nesting_(nesting) {
  require(nesting.depth <= kMaxGraphDepth, "its control flow nests deeper than the limit of {}",
          kMaxGraphDepth);
  file.nodeCount += itemsOf(source.at("nodes")).size();
  require(file.nodeCount <= kMaxNodes, "it has more operators than the limit of {}", kMaxNodes);
}

Ids GraphReader::read(const Ids& arguments) {
  const json::array_t& inputs = itemsOf(source_->at("inputs"));
  require(inputs.size() == arguments.size(), "a graph takes {} inputs, but is given {}",
          inputs.size(), arguments.size());
  for (size_t position = 0; position < inputs.size(); ++position) {
    bind(inputs[position], {arguments[position]});
  }
  for (const json& node : itemsOf(source_->at("nodes"))) {
    try {
      readNode(node);
    } catch (const BadNode&) {
      throw;
    } catch (const BadFile& cause) {
      throw BadNode("in a call of {}, {}", textOf(node.at("target")), cause.what());
    }
  }
  Ids outputs;
  for (const json& output : itemsOf(source_->at("outputs"))) {
    outputs.push_back(readOperand(output).single());
  }
  return outputs;
}

Operand GraphReader::readOperand(const json& argument) {
  const Choice choice(argument);
  return readChoice(choice.tag, choice.value);
}

Operands GraphReader::readOperands(std::span<const json> inputs) {
  Operands operands;
  for (const json& input : inputs) {
    const std::string& name = textOf(input.at("name"));
    if (name.empty()) {
      operands.positional.push_back(readOperand(input.at("arg")));
    } else {
      operands.named.emplace(name, readOperand(input.at("arg")));
    }
  }
  return operands;
}

void GraphReader::readNode(const json& node) {
  const std::string& target = textOf(node.at("target"));
  const json* trace = findField(node.at("metadata"), "stack_trace");
  writer_.setSource(trace == nullptr ? nullptr
                                     : std::make_shared<const std::string>(textOf(*trace)));
  const json::array_t& inputs = itemsOf(node.at("inputs"));

  constexpr std::string_view kHigherOrder = "torch.ops.higher_order.";
  std::vector<Operand> results;
  if (target.starts_with(kHigherOrder)) {
    results = readHigherOrder(target.substr(kHigherOrder.size()), inputs, *this);
  } else if (target == "torch.ops.aten._assert_tensor_metadata.default") {
    return;  // The inputs' dtypes and devices are checked, and all others follow from those.
  } else if (target.starts_with("torch.ops.")) {
    for (const Id id : writer_.call(findTarget(target), readOperands(inputs))) {
      results.push_back({id});
    }
  } else {
    results = readArithmetic(target, node);
  }

  const json::array_t& outputs = itemsOf(node.at("outputs"));
  if (results.empty() && outputs.size() == 1 && outputs.front().contains("as_none")) {
    return;
  }
  require(outputs.size() == results.size(), "it expects {} results, but there are {}",
          outputs.size(), results.size());
  for (size_t position = 0; position < outputs.size(); ++position) {
    bind(outputs[position], results[position]);
  }
}

std::vector<Operand> GraphReader::readArithmetic(const std::string& target, const json& node) {
  const size_t dot = target.rfind('.');
  const std::string module = target.substr(0, dot);
  require(module == "_operator" || module == "math" || module == "torch" || module == "builtins",
          "it is a Python function, and no operator. Call run_decompositions() before saving");
  Ids operands;
  for (const json& input : itemsOf(node.at("inputs"))) {
    operands.push_back(readOperand(input.at("arg")).single());
  }
  const std::optional<Type::Kind> kind = findSymbolicKind(Choice(node.at("outputs").at(0)).tag);
  require(kind.has_value(), "it is no operator, and gives no number");
  return {{writer_.compute(target.substr(dot + 1), operands, *kind)}};
}

Operand GraphReader::readChoice(const std::string& tag, const json& value) {
  if (tag == "as_tensor") {
    return lookUp(value.at("name"));
  }
  if (tag == "as_name") {
    return lookUp(value);
  }
  if (tag == "as_optional_tensor" || findSymbolicKind(tag)) {
    return readOperand(value);
  }
  if (std::optional<c10::IValue> scalar = scalarOf(tag, value, file_->placement)) {
    return writer_.constant(std::move(*scalar));
  }
  const std::optional<std::string> itemTag = findItemTag(tag);
  require(itemTag.has_value(), "an argument is of the kind {}, which Fusewire does not read", tag);
  std::vector<Operand> items;
  for (const json& item : itemsOf(value)) {
    items.push_back(readChoice(*itemTag, item));
  }
  return Operand::listOf(std::move(items));
}

Operand GraphReader::lookUp(const json& name) const {
  const auto found = names_.find(textOf(name));
  require(found != names_.end(), "the value {} is used before it is defined", textOf(name));
  return {found->second};
}

void GraphReader::bind(const json& argument, const Operand& operand) {
  const Choice choice(argument);
  if (choice.tag == "as_tensor") {
    bindTensor(textOf(choice.value.at("name")), operand.single());
  } else if (choice.tag == "as_tensors") {
    const json::array_t& items = itemsOf(choice.value);
    const Ids ids = operand.isList ? operand.singles() : writer_.unpack(operand.id, items.size());
    require(ids.size() == items.size(), "a list of results has another length");
    for (size_t position = 0; position < ids.size(); ++position) {
      bindTensor(textOf(items[position].at("name")), ids[position]);
    }
  } else if (const std::optional<Type::Kind> kind = findSymbolicKind(choice.tag)) {
    if (const json* name = findField(choice.value, "as_name")) {
      narrowType(operand.single(), *kind);
      names_[textOf(*name)] = operand.id;
    }
  }
}

void GraphReader::bindTensor(const std::string& name, Id id) {
  narrowType(id, Type::Kind::Tensor);
  names_[name] = id;
  if (const json* meta = findField(source_->at("tensor_values"), name)) {
    Graph::Value& value = writer_.graph().values[id];
    value.example = exampleOf(*meta);
    value.bytes = bytesOf(*meta);
    value.traced = readTracedTensor(*meta, file_->placement);
  }
}

/// The file knows what an operator returned where its schema says `Scalar` or `Tensor?`.
void GraphReader::narrowType(Id id, Type::Kind kind) {
  Graph::Value& value = writer_.graph().values[id];
  const bool isWider = kind == Type::Kind::Tensor
                           ? value.type.is(Type::Kind::Optional) && value.type.items[0].is(kind)
                           : value.type.is(Type::Kind::Number) && !value.constant;
  if (isWider) {
    value.type = {kind};
  }
}

}  // namespace fusewire::pt2
