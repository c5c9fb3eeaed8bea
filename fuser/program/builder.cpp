#include "fuser/program/builder.h"

#include <algorithm>
#include <utility>

#include "fuser/program/verifier.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using Kind = Instruction::Kind;

void deriveFacts(Program& program) {
  program.lastUse.assign(program.types.size(), 0);
  program.endOfReads.assign(program.types.size(), 0);
  for (size_t position = 0; position < program.size(); ++position) {
    const Instruction& instruction = program.instructions[position];
    for (const ValueId id : instruction.inputs) {
      program.lastUse[id] = position;
      program.endOfReads[id] = position + 1;
    }
    if (!instruction.attribute.empty()) {
      program.attributeNames.insert(instruction.attribute);
    }
    if (instruction.kind == Kind::Is || instruction.kind == Kind::IsNot) {
      const auto isNone = [&](ValueId id) {
        const Value* literal = program.literal(id);
        return program.types[id].is(Type::Kind::None) ||
               (literal != nullptr && literal->is<Value::None>());
      };
      program.comparesIdentities |= std::ranges::none_of(instruction.inputs, isNone);
    }
  }
  for (const ValueId id : program.outputs) {
    program.lastUse[id] = program.size();
  }
}

}  // namespace

ValueId ProgramBuilder::addInput(Type type, std::string name) {
  program_.inputNames.push_back(std::move(name));
  ++program_.inputCount;
  return addValue(std::move(type), Origin::Input);
}

ValueId ProgramBuilder::addConstant(Type type, std::optional<Value> literal) {
  program_.literals.push_back(std::move(literal));
  return addValue(std::move(type), Origin::Constant);
}

ValueId ProgramBuilder::makeValue(Type type) {
  return addValue(std::move(type), Origin::Instruction);
}

size_t ProgramBuilder::add(Instruction instruction) {
  instruction.regions.clear();
  instruction.end = size() + 1;
  program_.instructions.push_back(std::move(instruction));
  return size() - 1;
}

void ProgramBuilder::beginRegion(size_t owner, std::vector<ValueId> parameters) {
  ensure(program_.instructions.at(owner).end == size(), "a region follows its owner");
  program_.instructions[owner].regions.push_back({size(), size(), std::move(parameters)});
  owners_.push_back(owner);
}

void ProgramBuilder::endRegion(std::vector<ValueId> results) {
  const Instruction& owner = program_.instructions[owners_.back()];
  add({.kind = Kind::Yield,
       .inputs = std::move(results),
       .outputs = owner.kind == Kind::Branch ? owner.outputs : std::vector<ValueId>()});
  closeRegion();
}

void ProgramBuilder::endUnknownRegion() {
  closeRegion();
}

Program ProgramBuilder::finish(std::vector<ValueId> outputs) {
  ensure(owners_.empty(), "a finished program has no open region");
  program_.outputs = std::move(outputs);
  renumber();
  verify(program_);
  deriveFacts(program_);
  return std::move(program_);
}

ValueId ProgramBuilder::addValue(Type type, Origin origin) {
  values_.push_back({std::move(type), origin});
  return values_.size() - 1;
}

void ProgramBuilder::closeRegion() {
  Instruction& owner = program_.instructions[owners_.back()];
  owners_.pop_back();
  owner.end = owner.regions.back().end = size();
  if (owner.kind == Kind::Branch) {
    for (const Region& region : owner.regions) {
      const size_t exit = region.isUnknownIn(program_) ? region.begin : region.end - 1;
      program_.instructions[exit].end = size();
    }
  }
}

void ProgramBuilder::renumber() {
  finalIds_.resize(values_.size());
  for (const Origin origin : {Origin::Input, Origin::Constant, Origin::Instruction}) {
    for (ValueId id = 0; id < values_.size(); ++id) {
      if (values_[id].origin == origin) {
        finalIds_[id] = program_.types.size();
        program_.types.push_back(std::move(values_[id].type));
      }
    }
  }
  const auto update = [&](std::vector<ValueId>& ids) {
    for (ValueId& id : ids) {
      id = finalIds_.at(id);
    }
  };
  for (Instruction& instruction : program_.instructions) {
    update(instruction.inputs);
    update(instruction.outputs);
    for (Region& region : instruction.regions) {
      update(region.parameters);
    }
  }
  update(program_.outputs);
  for (std::unordered_set<ValueId>* set :
       {&program_.outputsOfAnyLayout, &program_.outputsOfAnyWidth}) {
    std::vector<ValueId> ids(set->begin(), set->end());
    update(ids);
    *set = {ids.begin(), ids.end()};
  }
}

}  // namespace fusewire
