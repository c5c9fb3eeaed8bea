#include "fuser/program/program.h"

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

}  // namespace fusewire
