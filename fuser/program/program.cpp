#include "fuser/program/program.h"

namespace fusewire {

const Value* Program::literal(ValueId id) const {
  if (!isConstant(id)) {
    return nullptr;
  }
  const std::optional<Value>& value = literals[id - inputCount];
  return value ? &*value : nullptr;
}

void Program::findLastUses(size_t valueCount) {
  lastUse.assign(valueCount, 0);
  for (size_t position = 0; position < size(); ++position) {
    for (const ValueId id : instructions[position].inputs) {
      lastUse[id] = position;
    }
  }
  for (const ValueId id : outputs) {
    lastUse[id] = size();
  }
}

}  // namespace fusewire
