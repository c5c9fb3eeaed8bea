#include "fuser/frontend/common/loop_definitions.h"

#include <algorithm>

#include "fuser/frontend/common/module_builder.h"
#include "fuser/runtime/group.h"
#include "tensorexpr/support/vectors.h"

namespace fusewire {
namespace {

using Ids = std::vector<ValueId>;

class LoopDefiner {
 public:
  LoopDefiner(LoopForm form, const Module& body, const Options& options)
      : body_(&body), builder_(options) {
    const Program& program = *body.program;
    for (ValueId id = 0; id < program.inputCount; ++id) {
      Ids& group = id < form.carried                    ? carried_
                   : id < form.carried + form.sequences ? sequences_
                                                        : captures_;
      group.push_back(builder_.program().addInput(program.types[id], program.inputNames[id]));
    }
  }

  Module whileLoop(const Module& condition) && {
    const auto goesOn = [&](const Ids& values) {
      const ValueId answer = builder_.inlineCall(condition, joined(values, captures_)).front();
      return call("aten::Bool", {{"a", answer}}, Type::Kind::Bool);
    };
    const Ids parameters = open(constant(INT64_MAX), goesOn(carried_));
    const Ids current(parameters.begin() + 1, parameters.end());
    const Ids next = builder_.inlineCall(*body_, joined(current, captures_));
    return close(goesOn(next), next);
  }

  Module scan() && {
    const ValueId zero = constant(0);
    const auto lengthOf = [&](ValueId sequence) {
      return call("aten::size", {{"self", sequence}, {"dim", zero}}, Type::Kind::Int);
    };
    const ValueId length = lengthOf(sequences_.front());
    for (const ValueId other : std::span(sequences_).subspan(1)) {
      const ValueId fits =
          call("aten::eq", {{"a", lengthOf(other)}, {"b", length}}, Type::Kind::Bool);
      call("aten::_assert_scalar", {{"self", fits}}, std::nullopt);
    }
    const ValueId always = builder_.addConstant(true, {Type::Kind::Bool});
    const Ids parameters = open(length, always);
    Ids arguments(parameters.begin() + 1, parameters.end());
    for (const ValueId sequence : sequences_) {
      const Arguments row = {{"self", sequence}, {"dim", zero}, {"index", parameters.front()}};
      arguments.push_back(call("aten::select", row, Type::Kind::Tensor));
    }
    return close(always, builder_.inlineCall(*body_, joined(arguments, captures_)));
  }

 private:
  using Arguments = std::vector<std::pair<std::string, ValueId>>;

  ValueId constant(int64_t value) { return builder_.addConstant(value, {Type::Kind::Int}); }

  /// Returns the one result, if it has one.
  ValueId call(const std::string& name, const Arguments& arguments,
               std::optional<Type::Kind> result) {
    ProgramBuilder& program = builder_.program();
    const bool takesTensor = program.typeOf(arguments.front().second).holdsTensors();
    Instruction instruction{.kind = Instruction::Kind::Operator,
                            .name = name,
                            .op = findOperator(name, takesTensor || !result).value(),
                            .unpacksResult = !result};
    for (const auto& [argument, id] : arguments) {
      instruction.inputNames.push_back(argument);
      instruction.inputs.push_back(id);
    }
    const ValueId output = result ? program.makeValue({*result}) : 0;
    instruction.outputs.assign(result ? 1 : 0, output);
    program.add(std::move(instruction));
    return output;
  }

  /// Starts the loop and its region, whose parameters it returns.
  Ids open(ValueId count, ValueId condition) {
    ProgramBuilder& program = builder_.program();
    for (const ValueId id : body_->program->outputs) {
      outputs_.push_back(program.makeValue(body_->program->types[id]));
    }
    Ids parameters = {program.makeValue({Type::Kind::Int})};
    for (const ValueId id : carried_) {
      parameters.push_back(program.makeValue(program.typeOf(id)));
    }
    const size_t position = program.add({.kind = Instruction::Kind::Loop,
                                         .name = "prim::Loop",
                                         .inputs = joined({count, condition}, carried_),
                                         .outputs = outputs_});
    program.beginRegion(position, parameters);
    return parameters;
  }

  Module close(ValueId goesOn, const Ids& results) {
    builder_.program().endRegion(joined({goesOn}, results));
    return builder_.finish(outputs_);
  }

  const Module* body_;
  ModuleBuilder builder_;
  Ids carried_;
  Ids sequences_;
  Ids captures_;
  Ids outputs_;
};

bool isCompilable(const std::shared_ptr<Group>& body) {
  return std::ranges::count(body->module()->program->instructions, Instruction::Kind::Unknown,
                            &Instruction::kind) == 0;
}

}  // namespace

std::optional<Module> defineLoop(LoopForm form, const Bodies& bodies, const Options& options) {
  const Module& body = *bodies.back()->module();
  // A loop without work would be unrolled.
  if (!std::ranges::all_of(bodies, isCompilable) ||
      std::ranges::none_of(body.program->instructions, &Instruction::isWork)) {
    return std::nullopt;
  }
  LoopDefiner definer(form, body, options);
  return form.sequences == 0 ? std::move(definer).whileLoop(*bodies.front()->module())
                             : std::move(definer).scan();
}

}  // namespace fusewire
