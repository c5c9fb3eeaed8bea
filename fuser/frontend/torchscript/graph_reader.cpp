#include "fuser/frontend/torchscript/graph_reader.h"

#include <torch/csrc/jit/ir/constants.h>

#include "fuser/frontend/torchscript/node_reader.h"
#include "passes/nodes.h"
#include "tensorexpr/ir/builders.h"

namespace fusewire {
namespace {

using torch::jit::Block;
using torch::jit::Node;

bool isListOfStrings(const c10::IValue& value) {
  return value.isList() && value.toList().elementType()->kind() == c10::TypeKind::StringType;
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
  if (value.isIntList() || value.isDoubleList() || value.isBoolList() || isListOfStrings(value)) {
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
    Program& program = *result_.program;
    program.inputCount = define(result_.graph->inputs()).size();
    readConstantsAndDefinitions(*result_.graph);
    readNodesOf(result_.graph->block());
    program.outputs = idsOf(result_.graph->outputs());
    program.findLastUses(result_.values.size());
  }

  Subgraph take() { return std::move(result_); }

 private:
  std::vector<Instruction>& instructions() { return result_.program->instructions; }

  void readConstantsAndDefinitions(torch::jit::Graph& graph) {
    for (Node* node : allNodesIn(graph.block())) {
      readIfConstant(node);
      if (const auto definition = definitionOf(node, *options_)) {
        result_.definitions.emplace(node, definition);
        readConstantsAndDefinitions(*definition);
      }
    }
  }

  void readIfConstant(Node* node) {
    if (!isConstantNode(node)) {
      return;
    }
    const std::optional<c10::IValue> value = node->kind() == c10::prim::Uninitialized
                                                 ? std::optional(c10::IValue::uninitialized())
                                                 : torch::jit::toIValue(node->output());
    if (value) {
      define(node->outputs());
      result_.constants.push_back(*value);
      result_.program->literals.push_back(literalOf(*value));
    }
  }

  void readNodesOf(Block* block) {
    for (Node* node : block->nodes()) {
      if (!isConstantNode(node)) {
        read(node);
      }
    }
  }

  void read(Node* node) {
    Instruction instruction = readNode(node, *options_);
    if (result_.definitions.contains(node)) {
      instruction.kind = Instruction::Kind::Decomposed;
    }
    if (node->kind() == c10::prim::GetAttr) {
      result_.attributeNames.insert(node->s(c10::attr::name));
    }
    const Instruction::Kind kind = instruction.kind;
    if (kind == Instruction::Kind::Is || kind == Instruction::Kind::IsNot) {
      result_.comparesIdentities |= !node->input(0)->mustBeNone() && !node->input(1)->mustBeNone();
    }
    instruction.inputs = kind == Instruction::Kind::Unknown ? usedBy(node) : idsOf(node->inputs());
    instruction.outputs = define(node->outputs());
    const size_t position = add(std::move(instruction), node);

    if (kind == Instruction::Kind::Branch) {
      const size_t firstExit = readBranch(node->blocks()[0]);
      instructions()[position].otherwise = instructions().size();
      readBranch(node->blocks()[1]);
      instructions()[firstExit].end = instructions().size();
    } else if (kind == Instruction::Kind::Loop) {
      readBody(position, node->blocks().front());
    } else if (kind == Instruction::Kind::Decomposed) {
      readBody(position, result_.definitions.at(node)->block());
    }
    instructions()[position].end = instructions().size();
  }

  /// Of the instruction at `owner`.
  void readBody(size_t owner, Block* body) {
    instructions()[owner].parameters = define(body->inputs());
    readNodesOf(body);
    add({.kind = Instruction::Kind::Forward, .inputs = idsOf(body->outputs())},
        body->return_node());
  }

  /// Returns the position of its last instruction, which defines the outputs of the `If`.
  size_t readBranch(Block* block) {
    Instruction exit{.outputs = idsOf(block->owningNode()->outputs())};
    if (const Node* unfusible = findUnfusibleIn(block)) {
      exit.name = unfusible->kind().toQualString();
      for (Node* node : block->nodes()) {
        std::ranges::copy(usedBy(node), std::back_inserter(exit.inputs));
      }
    } else {
      exit.kind = Instruction::Kind::Forward;
      readNodesOf(block);
    }
    std::ranges::copy(idsOf(block->outputs()), std::back_inserter(exit.inputs));
    return add(std::move(exit), block->return_node());
  }

  /// An unfusible node, if there is one. The groups that the pass made around it are not to blame.
  const Node* findUnfusibleIn(const Block* block) const {
    const Node* unfusible = nullptr;
    for (const Node* node : block->nodes()) {
      const bool isOpen = unfusible == nullptr || isGroupNode(unfusible);
      if (isOpen && !isConstantNode(node) && roleOf(node, *options_) == NodeRole::Unfusible) {
        unfusible = node;
      }
    }
    return unfusible;
  }

  size_t add(Instruction instruction, Node* node) {
    instruction.end = instructions().size() + 1;
    instructions().push_back(std::move(instruction));
    result_.nodes.push_back(node);
    return instructions().size() - 1;
  }

  std::vector<ValueId> define(c10::ArrayRef<torch::jit::Value*> values) {
    std::vector<ValueId> defined;
    for (torch::jit::Value* value : values) {
      defined.push_back(result_.values.size());
      result_.ids.emplace(value, defined.back());
      result_.values.push_back(value);
    }
    return defined;
  }

  /// Leaves out those that only ATen sees: what a block that no plan follows defines for itself.
  std::vector<ValueId> idsOf(c10::ArrayRef<torch::jit::Value*> values) const {
    std::vector<ValueId> ids;
    for (const torch::jit::Value* value : values) {
      if (const auto id = result_.ids.find(value); id != result_.ids.end()) {
        ids.push_back(id->second);
      }
    }
    return ids;
  }

  /// Its own inputs, and then what its blocks take from outside.
  std::vector<ValueId> usedBy(Node* node) const {
    std::vector<ValueId> used;
    for (Node* inner : withNestedNodes(node)) {
      std::ranges::copy(idsOf(inner->inputs()), std::back_inserter(used));
    }
    return used;
  }

  const Options* options_;
  Subgraph result_;
};

}  // namespace

Subgraph readGraph(std::shared_ptr<torch::jit::Graph> graph, const Options& options) {
  return GraphReader(std::move(graph), options).take();
}

}  // namespace fusewire
