#include "fuser/planning/segment_lowering.h"

#include "tensorexpr/errors.h"

namespace fusewire {

SegmentLowering::SegmentLowering(const Program& program, size_t begin, const Description& call,
                                 History& history, Assumptions& assume, const Options& options)
    : program_(&program),
      range_{begin, begin},
      binder_(call, history, assume, options),
      lowering_(assume, call.signature.ambient) {
  for (; range_.end < program.size(); ++range_.end) {
    const Instruction& instruction = program.instructions[range_.end];
    try {
      const Value::List results = lower(instruction, argumentsOf(instruction));
      refuseUnless(results.size() == instruction.outputs.size(), "the count of results is wrong");
      for (size_t position = 0; position < results.size(); ++position) {
        values_.emplace(instruction.outputs[position], results[position]);
      }
    } catch (const Refusal& refusal) {
      refusal_ = {instruction.name, refusal.what()};
      return;
    }
  }
}

void SegmentLowering::bindInputs(size_t count) {
  for (; inputCount_ < count; ++inputCount_) {
    binder_.bindNext();
  }
}

Value::List SegmentLowering::argumentsOf(const Instruction& instruction) {
  Value::List arguments;
  for (const ValueId id : instruction.inputs) {
    if (const Value* literal = program_->literal(id)) {
      arguments.push_back(*literal);
      continue;
    }
    if (!values_.contains(id)) {
      values_.emplace(id, binder_.bindNext());
      ++inputCount_;
    }
    arguments.push_back(values_.at(id));
  }
  return arguments;
}

Value::List SegmentLowering::lower(const Instruction& instruction, Value::List arguments) {
  refuseUnless(instruction.kind != Instruction::Kind::Unknown, "the operator has no lowering");
  for (const Value& argument : arguments) {
    if (argument.is<Value::Unsupported>()) {
      throw Refusal("an argument is " + argument.as<Value::Unsupported>().what);
    }
  }
  if (instruction.kind == Instruction::Kind::MakeList) {
    return Value::List(1, Value(std::move(arguments)));
  }
  if (instruction.kind == Instruction::Kind::UnpackList) {
    return arguments.front().as<Value::List>();
  }

  std::vector<Argument> named;
  for (size_t position = 0; position < arguments.size(); ++position) {
    named.push_back({instruction.inputNames[position], std::move(arguments[position])});
  }
  named.insert(named.end(), instruction.attributes.begin(), instruction.attributes.end());
  const Value result = lowerCall(instruction.op, lowering_, std::move(named));
  return instruction.unpacksResult ? result.as<Value::List>() : Value::List(1, result);
}

}  // namespace fusewire
