#pragma once

#include <ATen/core/stack.h>

#include <span>
#include <vector>

#include "fuser/runtime/module.h"

namespace fusewire {

/// The values of one call of a group. The inputs stay on the caller's stack, and nothing is
/// allocated for a call that one plan serves from start to end.
class Frame {
 public:
  Frame(const Module& module, torch::jit::Stack& stack)
      : module_(&module), stack_(&stack), base_(stack.size() - module.program->inputCount) {}

  const c10::IValue& operator[](ValueId id) const {
    if (id < inputCount()) {
      return (*stack_)[base_ + id];
    }
    return id < firstLocal() ? module_->constants[id - inputCount()] : locals_[id - firstLocal()];
  }

  /// Each `ValueId` below this may be looked up.
  size_t size() const { return firstLocal() + locals_.size(); }

  /// The caller's, which has room above the inputs.
  torch::jit::Stack& stack() { return *stack_; }

  /// Takes the values of instructions' outputs.
  void define(std::span<const ValueId> ids, std::span<c10::IValue> values) {
    locals_.resize(module_->program->types.size() - firstLocal());
    for (size_t position = 0; position < ids.size(); ++position) {
      locals_[ids[position] - firstLocal()] = std::move(values[position]);
    }
  }

  /// Lets go of those of `ids` that nothing from `position` on uses, as TorchScript would.
  void releaseDead(std::span<const ValueId> ids, size_t position) {
    for (const ValueId id : ids) {
      if (!module_->program->isLiveAt(id, position) && !module_->program->isConstant(id)) {
        (id < inputCount() ? (*stack_)[base_ + id] : locals_[id - firstLocal()]) = c10::IValue();
      }
    }
  }

  /// Ends the call: `outputs` take the place of the inputs.
  void finish(std::span<c10::IValue> outputs) {
    torch::jit::drop(*stack_, inputCount());
    for (c10::IValue& output : outputs) {
      stack_->push_back(std::move(output));
    }
  }

  /// The same, for outputs that are on the stack, above the inputs.
  void finishFromStack() {
    const auto first = stack_->begin() + static_cast<ptrdiff_t>(base_);
    stack_->erase(first, first + static_cast<ptrdiff_t>(inputCount()));
  }

 private:
  size_t inputCount() const { return module_->program->inputCount; }
  size_t firstLocal() const { return inputCount() + module_->constants.size(); }

  const Module* module_;
  torch::jit::Stack* stack_;
  size_t base_;
  std::vector<c10::IValue> locals_;
};

}  // namespace fusewire
