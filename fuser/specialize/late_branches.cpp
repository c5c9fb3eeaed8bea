#include "fuser/specialize/late_branches.h"

#include <algorithm>

#include "fuser/specialize/rolled_loop.h"
#include "tensorexpr/ir/builders.h"

namespace fusewire {
namespace {

using Kind = Instruction::Kind;

bool changesNothing(const Instruction& instruction) {
  switch (instruction.kind) {
    case Kind::Operator:
      return instruction.op.form != OperatorForm::Form::InPlace;
    case Kind::MakeList:
    case Kind::ListItem:
    case Kind::ListLength:
    case Kind::Member:
    case Kind::Forward:
    case Kind::Yield:
    case Kind::Branch:
      return true;
    default:
      return false;
  }
}

/// A plan can keep each effect of these from a turn that does not take their way, or refuses it.
bool mayRunForNothing(const Instruction& instruction) {
  switch (instruction.kind) {
    case Kind::Operator:
    case Kind::Append:
    case Kind::EditList:
    case Kind::UnpackList:
    case Kind::MakeTuple:
    case Kind::UnpackTuple:
      return true;
    default:
      return changesNothing(instruction);
  }
}

/// Whether one way has no work, and looks as if it ends the loop. The other then runs for nothing
/// only once.
bool isBreak(const Program& program, size_t position) {
  const Instruction& branch = program.instructions[position];
  const auto isFalse = [&](ValueId id) {
    const Value* literal = program.literal(id);
    return literal != nullptr && literal->is<Expr>() && literal->as<Expr>() == boolConstant(false);
  };
  const auto stops = [&](const Region& region) {
    return !hasWork(program, region) &&
           std::ranges::any_of(program.instructions[region.end - 1].inputs, isFalse);
  };
  // Where the second way stops, TorchScript lets the loop go on by the branch's own condition.
  const size_t last = program.lastUse[branch.inputs.front()];
  const bool conditionGoesOn = last >= branch.end && last < program.size() &&
                               (program.instructions[last].kind == Kind::Yield ||
                                program.instructions[last].name == "aten::__and__");
  return std::ranges::any_of(branch.regions, stops) ||
         (conditionGoesOn && !hasWork(program, branch.regions.back()));
}

}  // namespace

std::optional<bool> onlyCompiledWay(const Program& program, size_t position) {
  const std::vector<Region>& regions = program.instructions[position].regions;
  const bool compilesFirst = !regions.front().isUnknownIn(program);
  const bool compilesSecond = !regions.back().isUnknownIn(program);
  return compilesFirst != compilesSecond ? std::optional(compilesFirst) : std::nullopt;
}

bool mayTakeBothWays(const Program& program, size_t position) {
  const Instruction& branch = program.instructions[position];
  const auto within = std::span(program.instructions).subspan(position, branch.end - position);
  if (!hasWorkWithin(program, position) || isBreak(program, position)) {
    return std::ranges::all_of(within, mayRunForNothing);
  }
  const auto isBool = [&](ValueId id) { return program.types[id].is(Type::Kind::Bool); };
  return std::ranges::all_of(branch.outputs, isBool) && std::ranges::all_of(within, changesNothing);
}

}  // namespace fusewire
