#include "fuser/planning/segment_lowering.h"

#include "tensorexpr/builders.h"
#include "tensorexpr/errors.h"

namespace fusewire {
namespace {

/// Of a loop over dimensions.
constexpr int64_t kMaxIterations = 64;

void requireSupported(const Value::List& values) {
  for (const Value& value : values) {
    if (value.is<Value::Unsupported>()) {
      throw Refusal("an argument is " + value.as<Value::Unsupported>().what);
    }
  }
}

}  // namespace

SegmentLowering::SegmentLowering(const Program& program, size_t begin, const Description& call,
                                 History& history, Assumptions& assume, const Options& options)
    : program_(&program),
      range_{begin, begin},
      binder_(call, history, assume, options),
      lowering_(assume, call.signature.ambient) {
  for (; range_.end < program.size(); ++range_.end) {
    const Instruction& instruction = program.instructions[range_.end];
    try {
      lower(instruction);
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

Value::List SegmentLowering::valuesOf(const std::vector<ValueId>& ids) {
  Value::List arguments;
  for (const ValueId id : ids) {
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

void SegmentLowering::define(const std::vector<ValueId>& ids, const Value::List& values) {
  refuseUnless(values.size() == ids.size(), "the count of results is wrong");
  for (size_t position = 0; position < ids.size(); ++position) {
    values_.insert_or_assign(ids[position], values[position]);
  }
}

void SegmentLowering::lower(const Instruction& instruction) {
  define(instruction.outputs, resultsOf(instruction, valuesOf(instruction.inputs)));
}

Value::List SegmentLowering::follow(const Body& body, const Value::List& parameters) {
  define(body.parameters, parameters);
  for (const Instruction& instruction : body.instructions) {
    lower(instruction);
  }
  const Value::List results = valuesOf(body.results);
  requireSupported(results);
  return results;
}

/// A loop's arguments and its body's parameters start with a count or a counter, and its arguments
/// and its body's results then have a condition. The carried values follow.
Value::List SegmentLowering::followLoop(const Instruction& loop, const Value::List& arguments) {
  Assumptions& assume = lowering_.assume();
  const int64_t count = assume.fix(arguments[0].as<Expr>()).bits;
  refuseUnless(count <= kMaxIterations, "it has too many iterations");
  Value::List state(arguments.begin() + 1, arguments.begin() + 2 + std::ssize(loop.outputs));
  requireSupported(state);
  for (int64_t done = 0; done < count && assume.holds(state.front().as<Expr>()); ++done) {
    state.front() = indexConstant(done);
    state = follow(loop.bodies.front(), state);
  }
  return {state.begin() + 1, state.end()};
}

Value::List SegmentLowering::resultsOf(const Instruction& instruction, Value::List arguments) {
  refuseUnless(instruction.kind != Instruction::Kind::Unknown, "the operator has no lowering");
  if (instruction.kind == Instruction::Kind::If) {
    const bool holds = lowering_.assume().holds(arguments.front().as<Expr>());
    return follow(instruction.bodies[holds ? 0 : 1], {});
  }
  if (instruction.kind == Instruction::Kind::Loop) {
    return followLoop(instruction, arguments);
  }
  requireSupported(arguments);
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
