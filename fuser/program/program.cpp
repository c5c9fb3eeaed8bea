#include "fuser/program/program.h"

#include <algorithm>

namespace fusewire {

bool Region::isUnknownIn(const Program& program) const {
  const std::vector<Region>& inner = program.instructions[begin].regions;
  return !inner.empty() && inner.back().end == end;
}

const Value* Program::literal(ValueId id) const {
  if (!isConstant(id)) {
    return nullptr;
  }
  const std::optional<Value>& value = literals[id - inputCount];
  return value ? &*value : nullptr;
}

ResultUses Program::resultUsesOf(const Instruction& instruction) const {
  ResultUses uses;
  const size_t count = std::min(instruction.outputs.size(), ResultUses::kMostResults);
  for (size_t position = 0; position < count; ++position) {
    const ValueId id = instruction.outputs[position];
    uses.isUnused[position] = lastUse[id] == 0;
    uses.mayBeNarrow[position] = endOfReads[id] == 0 && outputsOfAnyWidth.contains(id);
  }
  return uses;
}

}  // namespace fusewire
