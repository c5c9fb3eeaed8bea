#include "fuser/frontend/common/loop_actions.h"

#include <ATen/ops/stack.h>

#include "fuser/runtime/group.h"
#include "fuser/support/interrupts.h"

namespace fusewire {
namespace {

using torch::jit::Stack;

/// Removes and gives all of `stack` but its first `count` values.
Stack splitOff(Stack& stack, size_t count) {
  return torch::jit::pop(stack, stack.size() - count);
}

/// What a loop that never ran gives for its carried values.
void replaceByCopies(Stack& values) {
  for (c10::IValue& value : values) {
    value = value.isTensor() ? c10::IValue(value.toTensor().clone()) : value;
  }
}

class Scan {
 public:
  Scan(Group& body, Stack sequences, Stack captures)
      : body_(&body), sequences_(std::move(sequences)), captures_(std::move(captures)) {
    length_ = sequences_.front().toTensor().size(0);
    for (const c10::IValue& sequence : sequences_) {
      TORCH_CHECK_VALUE(sequence.toTensor().size(0) == length_,
                        "The tensors that a loop runs over differ in length");
    }
  }

  /// `stack` has the carried values, and gets the stacked rows too.
  void run(Stack& stack) {
    for (int64_t index = 0; index < length_; ++index) {
      stopIfInterrupted();
      step(stack, index);
    }
    if (length_ == 0) {  // Only the body knows the shapes of its rows.
      replaceByCopies(stack);
      Stack trial = stack;
      step(trial, 0);
    }
    for (const std::vector<at::Tensor>& rows : results_) {
      if (rows.empty()) {
        stack.emplace_back();
      } else {
        stack.emplace_back(length_ == 0 ? at::stack(rows).narrow(0, 0, 0) : at::stack(rows));
      }
    }
  }

 private:
  void step(Stack& stack, int64_t index) {
    const size_t carried = stack.size();
    for (const c10::IValue& sequence : sequences_) {
      const at::Tensor& whole = sequence.toTensor();
      stack.emplace_back(length_ == 0 ? whole.new_zeros(whole.sizes().slice(1)) : whole[index]);
    }
    stack.insert(stack.end(), captures_.begin(), captures_.end());
    body_->run(stack);
    const Stack rows = splitOff(stack, carried);
    results_.resize(rows.size());
    for (size_t position = 0; position < rows.size(); ++position) {
      if (!rows[position].isNone()) {
        results_[position].push_back(rows[position].toTensor());
      }
    }
  }

  Group* body_;
  Stack sequences_;
  Stack captures_;
  int64_t length_ = 0;
  std::vector<std::vector<at::Tensor>> results_;  ///< The rows of each so far.
};

Action whileAction(size_t carried, Bodies bodies) {
  return [carried, bodies = std::move(bodies)](Stack& stack) {
    const Stack captures = splitOff(stack, carried);
    const auto run = [&](Group& body, Stack values) {
      values.insert(values.end(), captures.begin(), captures.end());
      body.run(values);
      return values;
    };
    bool hasRun = false;
    while (isSet(run(*bodies[0], stack).front())) {
      stopIfInterrupted();
      stack = run(*bodies[1], std::move(stack));
      hasRun = true;
    }
    if (!hasRun) {
      replaceByCopies(stack);
    }
  };
}

Action scanAction(size_t carried, size_t sequences, Bodies bodies) {
  return [carried, sequences, bodies = std::move(bodies)](Stack& stack) {
    Stack captures = splitOff(stack, carried + sequences);
    Scan(*bodies[0], splitOff(stack, carried), std::move(captures)).run(stack);
  };
}

}  // namespace

Action loopAction(LoopForm form, Bodies bodies) {
  return form.sequences == 0 ? whileAction(form.carried, std::move(bodies))
                             : scanAction(form.carried, form.sequences, std::move(bodies));
}

bool isSet(const c10::IValue& predicate) {
  return predicate.isTensor() ? predicate.toTensor().is_nonzero() : predicate.toScalar().toBool();
}

}  // namespace fusewire
