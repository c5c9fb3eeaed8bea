#pragma once

// A group's graph, in plain values.

#include <optional>
#include <string>
#include <vector>

#include "tensorexpr/operators/table.h"

namespace fusewire {

/// Values are numbered in order: the inputs, the constants, then each instruction's inner values
/// and outputs.
using ValueId = uint32_t;

struct Instruction;

/// A block of an `If` or a `Loop`, with its parameters and results as TorchScript has them.
struct Body {
  std::vector<ValueId> parameters;
  std::vector<Instruction> instructions;
  std::vector<ValueId> results;
};

struct Instruction {
  enum class Kind : uint8_t { Operator, MakeList, UnpackList, If, Loop, Unknown };

  Kind kind = Kind::Unknown;
  std::string name;
  std::vector<ValueId> inputs;  ///< Its own, and then all that its blocks take from outside.
  std::vector<ValueId> outputs;

  // Of an `Operator`:
  OperatorForm op;
  std::vector<std::string> inputNames;
  std::vector<Argument> attributes;  ///< Arguments that are part of the node.
  bool unpacksResult = false;

  std::vector<Body> bodies;  ///< Of an `If` or a `Loop`.
};

struct Program {
  /// The positions [begin, end) of some instructions.
  struct Range {
    size_t begin = 0;
    size_t end = 0;
  };

  size_t inputCount = 0;
  /// One for each constant. Those without a value here are bound as inputs are: a tensor's memory
  /// may change, and so may the GPU that "cuda" stands for.
  std::vector<std::optional<Value>> literals;
  std::vector<Instruction> instructions;
  std::vector<ValueId> outputs;
  /// By value: the last instruction to use or define it, or `size()` for an output.
  std::vector<size_t> lastUse;

  size_t size() const { return instructions.size(); }
  bool isConstant(ValueId id) const {
    return id >= inputCount && id < inputCount + literals.size();
  }
  /// Null unless the value is one of `literals`.
  const Value* literal(ValueId id) const;

  /// What `range` uses and does not define, apart from literals, in the order of first use.
  std::vector<ValueId> inputsOf(Range range) const;
  /// What `range` defines and something after it uses.
  std::vector<ValueId> outputsOf(Range range) const;

  /// Fills `lastUse`, once all else is there.
  void findLastUses();
};

}  // namespace fusewire
