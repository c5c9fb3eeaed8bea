#include "tensorexpr/interpreter/host_program.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>

#include "tensorexpr/interpreter/evaluate.h"
#include "tensorexpr/ir/traversal.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// As `evaluate`, for the operations on `Index` and `Bool` that make up nearly all of a program.
std::optional<int64_t> evaluateQuickly(Op op, int64_t a, int64_t b) {
  switch (op) {
    case Op::Add:
      return static_cast<uint64_t>(a) + static_cast<uint64_t>(b);
    case Op::Sub:
      return static_cast<uint64_t>(a) - static_cast<uint64_t>(b);
    case Op::Mul:
      return static_cast<uint64_t>(a) * static_cast<uint64_t>(b);
    case Op::FloorDiv:
      return a >= 0 && b > 0 ? std::optional(a / b) : std::nullopt;
    case Op::FloorMod:
      return a >= 0 && b > 0 ? std::optional(a % b) : std::nullopt;
    case Op::Min:
      return std::min(a, b);
    case Op::Max:
      return std::max(a, b);
    case Op::Eq:
      return a == b;
    case Op::Lt:
      return a < b;
    case Op::Le:
      return a <= b;
    case Op::And:
      return a & b;
    default:
      return std::nullopt;
  }
}

}  // namespace

HostProgram::HostProgram(std::span<const Expr> inputs, std::span<const Expr> conditions,
                         std::span<const Expr> results)
    : inputCount_(inputs.size()) {
  std::unordered_map<std::string_view, uint32_t> inputSlots;
  for (uint32_t position = 0; position < inputs.size(); ++position) {
    inputSlots.emplace(inputs[position]->name, position);
  }
  Exprs roots(conditions.begin(), conditions.end());
  roots.insert(roots.end(), results.begin(), results.end());
  const Exprs nodes = postOrder(roots);

  std::unordered_map<Expr, uint32_t> slots;
  for (const Expr& node : nodes) {
    ensure(node->uniform, "the host computes only uniform expressions");
    if (node.op() == Op::Symbol) {
      ensure(inputSlots.contains(node->name), "each symbol of a host program is an input");
      slots.emplace(node, inputSlots.at(node->name));
    } else if (node.op() == Op::Constant) {
      slots.emplace(node, inputCount_ + constants_.size());
      constants_.push_back(node->value);
    }
  }

  const ExprSet required(conditions.begin(), conditions.end());
  for (const Expr& node : nodes) {
    Instruction instruction{node.op(), node.dtype(), node.dtype(), required.contains(node)};
    if (node->operands.empty() && !instruction.isCondition) {
      continue;
    }
    if (node->operands.empty()) {  // It takes an instruction to test a condition.
      instruction.op = Op::And;
      instruction.operands.fill(slots.at(node));
    }
    for (size_t position = 0; position < node->operands.size(); ++position) {
      instruction.operands.at(position) = slots.at(node.operand(position));
      instruction.operandType = node.operand(position).dtype();
    }
    slots.emplace(node, inputCount_ + constants_.size() + instructions_.size());
    instructions_.push_back(instruction);
  }
  for (const Expr& result : results) {
    resultSlots_.push_back(slots.at(result));
  }
}

bool HostProgram::run(const Scalar* inputs, Scalar* results) const {
  thread_local std::vector<Scalar> storage;
  storage.resize(std::max(storage.size(), inputCount_ + constants_.size() + instructions_.size()));
  Scalar* const slots = storage.data();

  Scalar* next = std::ranges::copy(constants_, std::copy_n(inputs, inputCount_, slots)).out;
  for (const Instruction& instruction : instructions_) {
    *next = perform(instruction, slots);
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

inline Scalar HostProgram::perform(const Instruction& instruction, const Scalar* slots) {
  const auto [first, second, third] = instruction.operands;
  if (instruction.operandType == DType::Index || instruction.operandType == DType::Bool) {
    if (const auto result =
            evaluateQuickly(instruction.op, slots[first].bits, slots[second].bits)) {
      return {*result};
    }
  }
  const std::array operands = {slots[first], slots[second], slots[third]};
  return evaluate(instruction.op, instruction.resultType, instruction.operandType,
                  std::span(operands).first(arityOf(instruction.op)));
}

}  // namespace fusewire
