#include "tensorexpr/host_program.h"

#include <string_view>
#include <unordered_map>

#include "tensorexpr/errors.h"
#include "tensorexpr/evaluate.h"
#include "tensorexpr/traversal.h"

namespace fusewire {

HostProgram::HostProgram(std::span<const Expr> inputs, std::span<const Expr> conditions,
                         std::span<const Expr> results) {
  std::unordered_map<std::string_view, uint32_t> inputPositions;
  for (uint32_t position = 0; position < inputs.size(); ++position) {
    inputPositions.emplace(inputs[position]->name, position);
  }

  std::unordered_map<Expr, uint32_t> slots;
  const auto slotOf = [&](const Expr& root) {
    ensure(root->uniform, "the host computes only uniform expressions");
    for (const Expr& node : postOrder(root, [&](const Expr& e) { return slots.contains(e); })) {
      Instruction instruction{.op = node.op(), .resultType = node.dtype(), .value = node->value};
      if (node.op() == Op::Symbol) {
        const auto input = inputPositions.find(node->name);
        ensure(input != inputPositions.end(), "each symbol of a host program is an input");
        instruction.operands[0] = input->second;
      }
      for (size_t position = 0; position < node->operands.size(); ++position) {
        instruction.operands.at(position) = slots.at(node.operand(position));
        instruction.operandType = node.operand(position).dtype();
      }
      slots.emplace(node, instructions_.size());
      instructions_.push_back(instruction);
    }
    return slots.at(root);
  };

  for (const Expr& condition : conditions) {
    const uint32_t slot = slotOf(condition);
    instructions_[slot].isCondition = true;
  }
  for (const Expr& result : results) {
    resultSlots_.push_back(slotOf(result));
  }
}

bool HostProgram::run(const Scalar* inputs, Scalar* results) const {
  thread_local std::vector<Scalar> storage;
  if (storage.size() < instructions_.size()) {
    storage.resize(instructions_.size());
  }
  Scalar* const slots = storage.data();

  Scalar* next = slots;
  for (const Instruction& instruction : instructions_) {
    const auto [first, second, third] = instruction.operands;
    if (instruction.op == Op::Constant) {
      *next = instruction.value;
    } else if (instruction.op == Op::Symbol) {
      *next = inputs[first];
    } else if (instruction.op == Op::Eq && instruction.operandType == DType::Index) {
      *next = {slots[first] == slots[second] ? 1 : 0};  // Most of a plan's check is this.
    } else {
      const std::array operands = {slots[first], slots[second], slots[third]};
      *next = evaluate(instruction.op, instruction.resultType, instruction.operandType,
                       std::span(operands).first(arityOf(instruction.op)));
    }
    if (instruction.isCondition && next->bits == 0) {
      return false;
    }
    ++next;
  }

  for (const uint32_t slot : resultSlots_) {
    *results++ = slots[slot];
  }
  return true;
}

}  // namespace fusewire
