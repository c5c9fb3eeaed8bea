#pragma once

#include <array>
#include <span>
#include <vector>

#include "tensorexpr/ir/expr.h"

namespace fusewire {

/// Uniform expressions, flattened so that the host computes them quickly on every call.
class HostProgram {
 public:
  HostProgram() = default;

  /// `inputs` are the symbols, matched by name. `conditions` are `Bool`s.
  HostProgram(std::span<const Expr> inputs, std::span<const Expr> conditions,
              std::span<const Expr> results);

  /// Fills `results`, or returns false at the first condition that fails. It takes no lock and,
  /// once the thread has run a program as long, does not allocate.
  bool run(const Scalar* inputs, Scalar* results) const;

  size_t resultCount() const { return resultSlots_.size(); }

 private:
  struct Instruction {
    Op op = Op::Constant;
    DType resultType = DType::Index;
    DType operandType = DType::Index;
    bool isCondition = false;
    std::array<uint32_t, 3> operands{};  ///< Slots.
  };

  static Scalar perform(const Instruction& instruction, const Scalar* slots);

  // The slots hold the inputs, then the constants, then the result of each instruction.
  size_t inputCount_ = 0;
  std::vector<Scalar> constants_;
  std::vector<Instruction> instructions_;
  std::vector<uint32_t> resultSlots_;
};

}  // namespace fusewire
