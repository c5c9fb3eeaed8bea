#include "fuser/runtime/aten_runner.h"

#include <unordered_map>

namespace fusewire {
namespace {

std::shared_ptr<torch::jit::Graph> copyRange(const Subgraph& subgraph, Program::Range range,
                                             const std::vector<ValueId>& inputs,
                                             const std::vector<ValueId>& outputs) {
  auto graph = std::make_shared<torch::jit::Graph>();
  std::unordered_map<const torch::jit::Value*, torch::jit::Value*> copies;
  for (const ValueId id : inputs) {
    copies[subgraph.values[id]] = graph->addInput()->copyMetadata(subgraph.values[id]);
  }
  const auto copyNode = [&](torch::jit::Node* node) {
    torch::jit::Node* copy = graph->appendNode(
        graph->createClone(node, [&](torch::jit::Value* value) { return copies.at(value); }));
    for (size_t position = 0; position < node->outputs().size(); ++position) {
      copies[node->output(position)] = copy->output(position);
    }
  };
  for (size_t position = range.begin; position < range.end; ++position) {
    for (const ValueId id : subgraph.program.instructions[position].inputs) {
      if (!copies.contains(subgraph.values[id])) {
        copyNode(subgraph.values[id]->node());  // A literal.
      }
    }
    copyNode(subgraph.nodes[position]);
  }
  for (const ValueId id : outputs) {
    graph->registerOutput(copies.at(subgraph.values[id]));
  }
  return graph;
}

}  // namespace

AtenRunner::AtenRunner(const Subgraph& subgraph, Program::Range range)
    : end_(range.end),
      inputs_(subgraph.program.inputsOf(range)),
      outputs_(subgraph.program.outputsOf(range)),
      code_(copyRange(subgraph, range, inputs_, outputs_), "<fusion group>") {}

void AtenRunner::run(Frame& frame) const {
  constexpr size_t kRoomForArguments = 8;
  torch::jit::Stack stack;
  stack.reserve(inputs_.size() + kRoomForArguments);
  for (const ValueId id : inputs_) {
    stack.push_back(frame[id]);
  }
  frame.releaseDead(inputs_, end_);
  torch::jit::InterpreterState(code_).run(stack);
  frame.define(outputs_, stack);
}

}  // namespace fusewire
