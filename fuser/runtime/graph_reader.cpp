#include "fuser/runtime/graph_reader.h"

#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <cctype>
#include <unordered_map>

#include "fuser/runtime/size_logic.h"
#include "passes/effects.h"
#include "tensorexpr/builders.h"

namespace fusewire {
namespace {

using torch::jit::Node;

bool holdsTensors(const c10::TypePtr& type) {
  return type->kind() == c10::TypeKind::TensorType ||
         std::ranges::any_of(type->containedTypes(), holdsTensors);
}

bool isListOfTensorsOrNumbers(const c10::TypePtr& type) {
  const auto* list = type->castRaw<c10::ListType>();
  if (list == nullptr) {
    return false;
  }
  const c10::TypePtr& item = list->getElementType();
  return item->kind() == c10::TypeKind::TensorType || item->kind() == c10::TypeKind::IntType ||
         item->kind() == c10::TypeKind::FloatType || item->kind() == c10::TypeKind::BoolType;
}

/// As `aten::index` takes, with `None` for a dimension that it keeps.
bool isListOfOptionalTensors(const c10::TypePtr& type) {
  return *type == *c10::ListType::ofOptionalTensors();
}

bool isExcluded(std::string_view qualifiedName, const Options& options) {
  std::string name(qualifiedName.substr(qualifiedName.rfind(':') + 1));
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  return options.dontFuse.contains(name);
}

/// Its sizes are attributes, and it has no schema.
void readConstantChunk(const Node* node, Instruction& instruction) {
  instruction.kind = Instruction::Kind::Operator;
  instruction.op = findOperator(instruction.name, /*involvesTensors=*/true).value();
  instruction.inputNames = {"self"};
  instruction.attributes = {{"chunks", indexConstant(node->i(c10::attr::chunks))},
                            {"dim", indexConstant(node->i(c10::attr::dim))}};
  instruction.unpacksResult = true;
}

void readOperator(const Node* node, const Options& options, Instruction& instruction) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  if (schema == nullptr || schema->arguments().size() != node->inputs().size() ||
      std::ranges::any_of(schema->arguments(), &c10::Argument::is_out)) {
    return;
  }
  const auto isTensorValue = [](const torch::jit::Value* v) { return holdsTensors(v->type()); };
  const bool involvesTensors = std::ranges::any_of(node->inputs(), isTensorValue) ||
                               std::ranges::any_of(node->outputs(), isTensorValue);
  const std::optional<OperatorForm> op = findOperator(instruction.name, involvesTensors);
  if (!op || isExcluded(op->entry->name, options)) {
    return;
  }
  instruction.kind = Instruction::Kind::Operator;
  instruction.op = *op;
  for (const c10::Argument& argument : schema->arguments()) {
    instruction.inputNames.push_back(argument.name());
  }
  instruction.unpacksResult = schema->returns().size() > 1;
}

/// Without its inputs, outputs and bodies.
Instruction readNode(const Node* node, const Options& options) {
  Instruction instruction{.name = node->kind().toQualString()};
  if (isExcluded(instruction.name, options)) {
    return instruction;
  }
  if (!node->blocks().empty()) {
    const auto isFree = [&](const Node* inner) { return roleOf(inner, options) == NodeRole::Free; };
    if (isSizeLogic(node, isFree)) {
      const bool isIf = node->kind() == c10::prim::If;
      instruction.kind = isIf ? Instruction::Kind::If : Instruction::Kind::Loop;
    }
  } else if (node->kind() == c10::prim::ListConstruct) {
    const c10::TypePtr& type = node->output()->type();
    if (isListOfTensorsOrNumbers(type) || isListOfOptionalTensors(type)) {
      instruction.kind = Instruction::Kind::MakeList;
    }
  } else if (node->kind() == c10::prim::ListUnpack) {
    if (isListOfTensorsOrNumbers(node->input()->type())) {
      instruction.kind = Instruction::Kind::UnpackList;
    }
  } else if (node->kind() == c10::prim::ConstantChunk) {
    readConstantChunk(node, instruction);
  } else {
    readOperator(node, options, instruction);
  }
  return instruction;
}

std::optional<Value> literalOf(const c10::IValue& value) {
  if (value.isNone()) {
    return Value();
  }
  if (value.isBool()) {
    return boolConstant(value.toBool());
  }
  if (value.isInt()) {
    return indexConstant(value.toInt());
  }
  if (value.isDouble()) {
    return constant(DType::Float64, value.toDouble());
  }
  if (value.isString()) {
    return value.toStringRef();
  }
  if (value.isIntList() || value.isDoubleList() || value.isBoolList()) {
    Value::List items;
    for (const c10::IValue& item : value.toListRef()) {
      items.push_back(literalOf(item).value());
    }
    return items;
  }
  return std::nullopt;
}

class GraphReader {
 public:
  GraphReader(std::shared_ptr<torch::jit::Graph> graph, const Options& options)
      : options_(&options), result_{.graph = std::move(graph)} {
    hoistConstants();
    Program& program = result_.program;
    program.inputCount = define(result_.graph->inputs()).size();
    for (Node* node : result_.graph->nodes()) {
      if (!readConstant(node)) {
        result_.nodes.push_back(node);
      }
    }
    for (Node* node : result_.nodes) {
      program.instructions.push_back(read(node));
    }
    program.outputs = usedBy(result_.graph->return_node());
    program.findLastUses();
  }

  Subgraph take() { return std::move(result_); }

 private:
  /// Those in the blocks that plans follow, so that they are literals like any other.
  void hoistConstants() {
    for (Node* outer : result_.graph->nodes()) {
      if (outer->blocks().empty() || roleOf(outer, *options_) == NodeRole::Unfusible) {
        continue;
      }
      for (Node* node : withNestedNodes(outer)) {
        if (node->kind() == c10::prim::Constant) {
          node->moveBefore(outer);
        }
      }
    }
  }

  Instruction read(Node* node) {
    Instruction instruction = readNode(node, *options_);
    instruction.inputs = usedBy(node);
    if (instruction.kind != Instruction::Kind::Unknown) {
      for (torch::jit::Block* block : node->blocks()) {
        instruction.bodies.push_back(readBody(block));
      }
    }
    instruction.outputs = define(node->outputs());
    return instruction;
  }

  Body readBody(torch::jit::Block* block) {
    Body body{.parameters = define(block->inputs())};
    for (Node* node : block->nodes()) {
      body.instructions.push_back(read(node));
    }
    body.results = usedBy(block->return_node());
    return body;
  }

  std::vector<ValueId> define(c10::ArrayRef<torch::jit::Value*> values) {
    std::vector<ValueId> defined;
    for (torch::jit::Value* value : values) {
      defined.push_back(result_.values.size());
      ids_.emplace(value, defined.back());
      result_.values.push_back(value);
    }
    return defined;
  }

  bool readConstant(Node* node) {
    const std::optional<c10::IValue> value =
        node->kind() == c10::prim::Constant ? torch::jit::toIValue(node->output()) : std::nullopt;
    if (value) {
      define(node->outputs());
      result_.constants.push_back(*value);
      result_.program.literals.push_back(literalOf(*value));
    }
    return value.has_value();
  }

  /// Its own inputs, and then what its blocks take from outside.
  std::vector<ValueId> usedBy(Node* node) const {
    std::vector<ValueId> used;
    for (const Node* inner : withNestedNodes(node)) {
      for (const torch::jit::Value* input : inner->inputs()) {
        if (const auto id = ids_.find(input); id != ids_.end()) {
          used.push_back(id->second);
        }
      }
    }
    return used;
  }

  const Options* options_;
  Subgraph result_;
  std::unordered_map<const torch::jit::Value*, ValueId> ids_;
};

}  // namespace

Subgraph readGraph(std::shared_ptr<torch::jit::Graph> graph, const Options& options) {
  return GraphReader(std::move(graph), options).take();
}

NodeRole roleOf(const Node* node, const Options& options) {
  const Instruction instruction = readNode(node, options);
  if (instruction.kind == Instruction::Kind::Unknown) {
    return NodeRole::Unfusible;
  }
  const bool works =
      instruction.kind == Instruction::Kind::Operator && instruction.op.touchesData();
  return works ? NodeRole::Work : NodeRole::Free;
}

}  // namespace fusewire
