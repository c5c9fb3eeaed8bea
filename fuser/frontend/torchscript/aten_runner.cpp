#include "fuser/frontend/torchscript/aten_runner.h"

#include <unordered_map>

#include "passes/inlined_loops.h"
#include "passes/nodes.h"

namespace fusewire {
namespace {

/// The nodes of a range as a graph of their own. A range may start or end within a branch.
class RangeCopy {
 public:
  RangeCopy(const Subgraph& subgraph, Program::Range range) : subgraph_(&subgraph) {
    const Program& program = *subgraph.program;
    for (size_t position = range.begin; position != range.end;) {
      const Instruction& instruction = program.instructions[position];
      if (instruction.end > range.end) {  // A branch, and the range ends in the block it takes.
        position = range.end < instruction.otherwise ? position + 1 : instruction.otherwise;
        continue;
      }
      copyInstruction(position);
      std::ranges::copy_if(instruction.outputs, std::back_inserter(outputs),
                           [&](ValueId id) { return program.isLiveAt(id, range.end); });
      position = instruction.end;
    }
    if (range.end == program.size()) {
      outputs = program.outputs;
    }
    for (const ValueId id : outputs) {
      graph->registerOutput(copyOf(subgraph.values[id]));
    }
    for (torch::jit::Node* node : graph->nodes()) {
      if (mayBeInlinedLoop(node)) {
        graph->registerOutput(node->output());
      }
    }
  }

  std::shared_ptr<torch::jit::Graph> graph = std::make_shared<torch::jit::Graph>();
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;  ///< The graph may return more, which are to be ignored.

 private:
  void copyInstruction(size_t position) {
    torch::jit::Node* node = subgraph_->nodes[position];
    if (node->kind() != c10::prim::Return) {
      copyNode(node);
      return;
    }
    torch::jit::Block* block = node->owningBlock();
    if (subgraph_->program->instructions[position].kind == Instruction::Kind::Unknown) {
      for (torch::jit::Node* inner : block->nodes()) {
        copyNode(inner);
      }
    }
    for (size_t output = 0; output < block->outputs().size(); ++output) {
      torch::jit::Value* copy = copyOf(block->outputs()[output]);
      copies_[block->owningNode()->output(output)] = copy;
    }
  }

  void copyNode(torch::jit::Node* node) {
    torch::jit::Node* copy =
        graph->createClone(node, [this](torch::jit::Value* value) { return copyOf(value); });
    graph->appendNode(copy);
    for (size_t output = 0; output < node->outputs().size(); ++output) {
      copies_[node->output(output)] = copy->output(output);
    }
  }

  torch::jit::Value* copyOf(torch::jit::Value* value) {
    if (copies_.contains(value)) {
      return copies_.at(value);
    }
    if (isConstantNode(value->node())) {
      copyNode(value->node());
    } else {
      copies_[value] = graph->addInput()->copyMetadata(value);
      inputs.push_back(subgraph_->ids.at(value));
    }
    return copies_.at(value);
  }

  const Subgraph* subgraph_;
  std::unordered_map<const torch::jit::Value*, torch::jit::Value*> copies_;
};

}  // namespace

AtenRunner::AtenRunner(const Subgraph& subgraph, Program::Range range)
    : end_(range.end), isLast_(range.end == subgraph.program->size()) {
  RangeCopy copy(subgraph, range);
  inputs_ = std::move(copy.inputs);
  outputs_ = std::move(copy.outputs);
  ignoredOutputCount_ = copy.graph->outputs().size() - outputs_.size();
  code_ = codeFor(copy.graph, exceptionsOf(*subgraph.graph));
}

void AtenRunner::run(Frame& frame) const {
  torch::jit::Stack& stack = frame.stack();
  for (const ValueId id : inputs_) {
    stack.push_back(frame[id]);
  }
  frame.releaseDead(inputs_, end_);
  code_(stack);
  torch::jit::drop(stack, ignoredOutputCount_);
  if (isLast_) {
    frame.finishFromStack();
  } else {
    frame.define(outputs_, std::span(stack).last(outputs_.size()));
    torch::jit::drop(stack, outputs_.size());
  }
}

const AtenRunner& AtenRunners::runnerFor(Program::Range range) {
  std::unique_lock lock(mutex_);
  if (const auto known = runners_.find(range); known != runners_.end()) {
    return known->second;
  }
  // A Python function's node takes the GIL, whose holder may be waiting to fork.
  lock.unlock();
  AtenRunner made(*subgraph_, range);
  lock.lock();
  return runners_.try_emplace(range, std::move(made)).first->second;
}

}  // namespace fusewire
