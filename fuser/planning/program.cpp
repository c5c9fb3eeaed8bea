#include "fuser/planning/program.h"

#include <span>
#include <unordered_set>

namespace fusewire {
namespace {

std::span<const Instruction> instructionsIn(const Program& program, Program::Range range) {
  return std::span(program.instructions).subspan(range.begin, range.end - range.begin);
}

}  // namespace

const Value* Program::literal(ValueId id) const {
  if (!isConstant(id)) {
    return nullptr;
  }
  const std::optional<Value>& value = literals[id - inputCount];
  return value ? &*value : nullptr;
}

std::vector<ValueId> Program::inputsOf(Range range) const {
  std::vector<ValueId> result;
  std::unordered_set<ValueId> known;
  for (const Instruction& instruction : instructionsIn(*this, range)) {
    for (const ValueId id : instruction.inputs) {
      if (literal(id) == nullptr && known.insert(id).second) {
        result.push_back(id);
      }
    }
    known.insert(instruction.outputs.begin(), instruction.outputs.end());
  }
  return result;
}

std::vector<ValueId> Program::outputsOf(Range range) const {
  std::vector<ValueId> result;
  for (const Instruction& instruction : instructionsIn(*this, range)) {
    for (const ValueId id : instruction.outputs) {
      if (lastUse[id] >= range.end) {
        result.push_back(id);
      }
    }
  }
  return result;
}

void Program::findLastUses() {
  lastUse.assign(inputCount + literals.size(), 0);
  for (size_t position = 0; position < size(); ++position) {
    for (const ValueId id : instructions[position].inputs) {
      lastUse[id] = position;
    }
    if (const std::vector<ValueId>& defined = instructions[position].outputs; !defined.empty()) {
      lastUse.resize(defined.back() + 1, position);
    }
  }
  for (const ValueId id : outputs) {
    lastUse[id] = size();
  }
}

}  // namespace fusewire
