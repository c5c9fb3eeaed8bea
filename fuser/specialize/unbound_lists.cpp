#include "fuser/specialize/unbound_lists.h"

#include <algorithm>

#include "fuser/specialize/rolled_loop.h"

namespace fusewire {

bool unbindsForLoop(const Program& program, size_t position) {
  using Kind = Instruction::Kind;
  const Instruction& unbind = program.instructions[position];
  if (unbind.name != "aten::unbind" || unbind.unpacksResult || program.comparesIdentities ||
      program.isLiveAt(unbind.outputs.front(), program.size())) {
    return false;
  }
  const ValueId list = unbind.outputs.front();
  bool servesLoop = false;
  size_t loopEnd = 0;
  for (size_t next = position + 1; next <= program.lastUse[list] || next < loopEnd; ++next) {
    const Instruction& instruction = program.instructions[next];
    const bool isItem = instruction.kind == Kind::ListItem;
    const bool usesList = std::ranges::count(instruction.inputs, list) > 0;
    // Each item is a new view here, and would not show a change to the layout of an earlier one.
    const bool changesLayout = instruction.op.form == OperatorForm::Form::InPlace &&
                               instruction.op.entry->kind == OperatorKind::View;
    if (changesLayout || (usesList && !isItem && instruction.kind != Kind::ListLength)) {
      return false;
    }
    servesLoop = servesLoop || (usesList && isItem && next < loopEnd);
    if (isRolledLoop(program, next)) {
      loopEnd = std::max(loopEnd, instruction.end);
    }
  }
  return servesLoop;
}

const UnboundLists::List* UnboundLists::find(ValueId id) const {
  const auto found = lists_.find(id);
  return found == lists_.end() ? nullptr : &found->second;
}

std::optional<Cut> UnboundLists::neededCut(size_t end) const {
  std::optional<Cut> cut;
  for (const auto& [id, list] : lists_) {
    if (list.position < end && program_->isLiveAt(id, end) &&
        (!cut || list.position < cut->position)) {
      cut = {list.position, "the loop that takes its items is in no plan"};
    }
  }
  return cut;
}

}  // namespace fusewire
