#include "fuser/runtime/fallback/dispatcher_fallback.h"

#include <ATen/ScalarOps.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <vector>

#include "fuser/explain/recorder.h"
#include "fuser/runtime/ivalues.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

bool takesTensor(const c10::Argument& argument) {
  return argument.type()->isSubtypeOf(*c10::OptionalType::ofTensor());
}

/// Lowering folds an operator on literals, so the result is that of any plan.
Action evaluateOnNumbers(const Instruction& instruction) {
  return [&instruction](torch::jit::Stack& stack) {
    std::vector<Argument> arguments;
    for (size_t position = 0; position < stack.size(); ++position) {
      arguments.push_back({instruction.inputNames[position], literalOf(stack[position]).value()});
    }
    Assumptions assume;
    Lowering lowering(assume, {});
    const Expr result = lowerCall(instruction.op, lowering, std::move(arguments)).as<Expr>();
    ensure(result.op() == Op::Constant, "an operator on literals gives a literal");
    stack = {toNumber(result.dtype(), result->value)};
  };
}

Action actionFor(const Instruction& instruction, const Program& program) {
  switch (instruction.kind) {
    case Instruction::Kind::MakeList:
      return makeList(program.types[instruction.outputs.front()]);
    case Instruction::Kind::UnpackList:
      return unpackList;
    default:
      const bool isOnNumbers =
          instruction.op.entry != nullptr && instruction.op.entry->kind == OperatorKind::Scalar;
      if (isOnNumbers) {
        return evaluateOnNumbers(instruction);
      }
      return callOperator(c10::Dispatcher::singleton().findSchemaOrThrow(
          instruction.name.c_str(), instruction.overload.c_str()));
  }
}

class DispatcherRunner final : public RangeRunner {
 public:
  DispatcherRunner(const Program& program, Program::Range range, const Actions& given)
      : RangeRunner(range), program_(&program) {
    for (size_t position = range.begin; position < range.end;) {
      const Instruction& instruction = program.instructions[position];
      const auto own = given.find(position);
      steps_.push_back(
          {&instruction, own != given.end() ? own->second : actionFor(instruction, program)});
      position = instruction.end;
    }
  }

  void run(Frame& frame) const override {
    torch::jit::Stack stack;
    Recorder* const recorder = Recorder::current();
    for (const auto& [instruction, action] : steps_) {
      if (recorder != nullptr) {
        recorder->noteInstruction(instruction - program_->instructions.data());
      }
      for (const ValueId id : instruction->inputs) {
        stack.push_back(frame[id]);
      }
      frame.releaseDead(instruction->inputs, instruction->end);
      action(stack);
      TORCH_CHECK(stack.size() == instruction->outputs.size(), "Expected ",
                  instruction->outputs.size(), " results, but got ", stack.size());
      frame.define(instruction->outputs, stack);
      frame.releaseDead(instruction->outputs, instruction->end);
      stack.clear();
    }
    if (range().end == program_->size()) {
      for (const ValueId id : program_->outputs) {
        stack.push_back(frame[id]);
      }
      frame.finish(stack);
    }
  }

 private:
  struct Step {
    const Instruction* instruction = nullptr;
    Action action;
  };

  const Program* program_;
  std::vector<Step> steps_;
};

class DispatcherFallback final : public Fallback {
 public:
  DispatcherFallback(std::shared_ptr<const Program> program, Actions actions)
      : program_(std::move(program)), actions_(std::move(actions)) {}

 private:
  std::unique_ptr<const RangeRunner> makeRunner(Program::Range range) const override {
    return std::make_unique<DispatcherRunner>(*program_, range, actions_);
  }

  std::shared_ptr<const Program> program_;
  Actions actions_;
};

}  // namespace

Action callOperator(const c10::OperatorHandle& op) {
  std::vector<size_t> tensorArguments;
  for (size_t position = 0; position < op.schema().arguments().size(); ++position) {
    if (takesTensor(op.schema().arguments()[position])) {
      tensorArguments.push_back(position);
    }
  }
  return [op, tensorArguments](torch::jit::Stack& stack) {
    for (const size_t position : tensorArguments) {
      if (stack[position].isScalar()) {
        stack[position] = at::native::wrapped_scalar_tensor(stack[position].toScalar());
      } else if (stack[position].isNone() &&
                 op.schema().arguments()[position].type()->kind() == c10::TypeKind::TensorType) {
        stack[position] = at::Tensor();
      }
    }
    op.callBoxed(stack);
  };
}

Action makeList(const Type& type) {
  return [type](torch::jit::Stack& stack) {
    c10::impl::GenericList list = emptyListOf(type);
    list.reserve(stack.size());
    for (c10::IValue& item : stack) {
      list.push_back(std::move(item));
    }
    stack.clear();
    stack.emplace_back(list);
  };
}

void unpackList(torch::jit::Stack& stack) {
  const c10::IValue list = torch::jit::pop(stack);
  stack.assign(list.toListRef().begin(), list.toListRef().end());
}

std::shared_ptr<Fallback> makeDispatcherFallback(std::shared_ptr<const Program> program,
                                                 Actions actions) {
  return std::make_shared<DispatcherFallback>(std::move(program), std::move(actions));
}

}  // namespace fusewire
