#include "fuser/frontend/torchscript/graph_code.h"

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <ranges>
#include <unordered_map>
#include <vector>

namespace fusewire {
namespace {

c10::Symbol eagerExceptionsMark() {
  static const auto kMark = c10::Symbol::attr("raises_as_in_eager");
  return kMark;
}

/// The interpreter has instructions of its own for the nodes that are not operators.
GraphCode codeOfNode(const torch::jit::Node* node) {
  if (node->kind() == c10::prim::Constant) {
    return [value = torch::jit::toIValue(node->output()).value()](torch::jit::Stack& stack) {
      stack.push_back(value);
    };
  }
  if (node->kind() == c10::prim::ListConstruct) {
    const c10::TypePtr itemType = node->output()->type()->containedType(0);
    return [itemType, size = node->inputs().size()](torch::jit::Stack& stack) {
      stack.push_back(popList(stack, itemType, size));
    };
  }
  if (node->kind() == c10::prim::ListUnpack) {
    return [size = node->outputs().size()](torch::jit::Stack& stack) {
      const c10::IValue list = torch::jit::pop(stack);
      const c10::ArrayRef<c10::IValue> items = list.toListRef();
      TORCH_CHECK(items.size() == size, "Expected ", size, " results, but got ", items.size());
      stack.insert(stack.end(), items.begin(), items.end());
    };
  }
  return node->getOperation();
}

/// Calls one node after another, and lets go of each value at its last use.
class StraightLineCode {
 public:
  explicit StraightLineCode(std::shared_ptr<torch::jit::Graph> graph) : graph_(std::move(graph)) {
    std::unordered_map<const torch::jit::Value*, size_t> slots;
    const auto addStep = [&](const torch::jit::Node* node, GraphCode code) {
      Step& step = steps_.emplace_back(Step{.code = std::move(code)});
      for (const torch::jit::Value* input : node->inputs()) {
        step.inputs.push_back({.slot = slots.at(input)});
      }
      for (const torch::jit::Value* output : node->outputs() | std::views::reverse) {
        const size_t slot = slots.emplace(output, slots.size()).first->second;
        step.reversedOutputs.push_back({.slot = slot, .isLast = !output->hasUses()});
      }
    };
    addStep(graph_->param_node(), nullptr);
    for (const torch::jit::Node* node : graph_->nodes()) {
      addStep(node, codeOfNode(node));
    }
    addStep(graph_->return_node(), nullptr);
    slotCount_ = slots.size();
    markLastReads();
  }

  void operator()(torch::jit::Stack& stack) const {
    std::vector<c10::IValue> values(slotCount_);
    for (const Step& step : steps_) {
      for (const auto [slot, isLast] : step.inputs) {
        if (isLast) {
          stack.push_back(std::move(values[slot]));
        } else {
          stack.push_back(values[slot]);
        }
      }
      if (step.code) {
        step.code(stack);
      }
      for (const auto [slot, isLast] : step.reversedOutputs) {
        if (!isLast) {
          values[slot] = std::move(stack.back());
        }
        stack.pop_back();
      }
    }
  }

 private:
  struct Access {
    size_t slot = 0;
    bool isLast = false;
  };

  struct Step {
    GraphCode code;  ///< Empty for the steps that take the graph's inputs and give its outputs.
    std::vector<Access> inputs;
    std::vector<Access> reversedOutputs;
  };

  void markLastReads() {
    std::vector<bool> isReadLater(slotCount_);
    for (Step& step : std::views::reverse(steps_)) {
      for (Access& input : std::views::reverse(step.inputs)) {
        input.isLast = !isReadLater[input.slot];
        isReadLater[input.slot] = true;
      }
    }
  }

  std::shared_ptr<torch::jit::Graph> graph_;  ///< An operation may refer to its node.
  std::vector<Step> steps_;
  size_t slotCount_ = 0;
};

}  // namespace

GraphCode codeFor(const std::shared_ptr<torch::jit::Graph>& graph, Exceptions exceptions) {
  if (exceptions == Exceptions::AsInEager) {
    return StraightLineCode(graph);
  }
  return [code = torch::jit::Code(graph, "<fusion group>")](torch::jit::Stack& stack) {
    torch::jit::InterpreterState(code).run(stack);
  };
}

c10::IValue popList(torch::jit::Stack& stack, const c10::TypePtr& itemType, size_t size) {
  c10::impl::GenericList list(itemType);
  list.reserve(size);
  for (size_t position = 0; position < size; ++position) {
    list.push_back(std::move(torch::jit::peek(stack, position, size)));
  }
  torch::jit::drop(stack, size);
  return list;
}

Exceptions exceptionsOf(const torch::jit::Graph& subgraph) {
  const bool isMarked = subgraph.return_node()->hasAttribute(eagerExceptionsMark());
  return isMarked ? Exceptions::AsInEager : Exceptions::AsInTorchScript;
}

void markAsRaisingAsInEager(torch::jit::Graph& subgraph) {
  subgraph.return_node()->i_(eagerExceptionsMark(), 1);
}

}  // namespace fusewire
