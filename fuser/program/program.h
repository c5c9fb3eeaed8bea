#pragma once

// A group's graph, in plain values.
//
// The blocks that plans follow are laid out in line, so that a plan can end, and the next begin,
// anywhere in a branch:
//
//     0  Branch c      otherwise: 3, end: 5        y = -x if c else x.roll(1)
//     1  a = neg(x)
//     2  y = Forward a               end: 5
//     3  b = roll(x, 1)
//     4  y = Forward b               end: 5

#include <optional>
#include <string>
#include <vector>

#include "tensorexpr/operators/table.h"

namespace fusewire {

/// Values are numbered in order: the inputs, the constants, then what the instructions define.
using ValueId = uint32_t;

struct Instruction {
  enum class Kind : uint8_t {
    Operator,
    MakeList,
    UnpackList,
    ListItem,    ///< Also an `Operator`.
    ListLength,  ///< Also an `Operator`.
    Append,
    EditList,  ///< Any other operator that changes the list which is its first input.
    MakeTuple,
    UnpackTuple,
    Member,  ///< An attribute of an object, or an item of a tuple.
    Is,
    IsNot,
    GradMode,
    // Autodiff writes a gradient of zero as an undefined tensor.
    ZeroGradient,
    AnyGradient,   ///< Whether any input is defined.
    AddGradients,  ///< Either may be undefined.
    Forward,       ///< The outputs are the inputs: a cast, or the end of a block.
    Branch,        ///< Its first block follows it.
    Loop,          ///< Its body follows it. No plan ends within that.
    Decomposed,    ///< An operator whose definition follows it. No plan ends within that either.
    Unknown,       ///< A node, or a whole block of a `Branch`, that only ATen runs.
  };

  Kind kind = Kind::Unknown;
  std::string name;
  /// Its own, and then for an `Unknown` all that its blocks take from outside.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// The position at which to go on, once it is done with any blocks that it has.
  size_t end = 0;

  // Of an `Operator`:
  OperatorForm op;
  std::vector<std::string> inputNames;
  std::vector<Argument> attributes;  ///< Arguments that are part of the node.
  bool unpacksResult = false;

  uint32_t slot = 0;                ///< Of a `Member`.
  size_t otherwise = 0;             ///< Where the second block of a `Branch` starts.
  std::vector<ValueId> parameters;  ///< Of a `Loop`'s body, or of a definition.
};

struct Program {
  /// The instructions on the way from position `begin` to position `end`.
  struct Range {
    size_t begin = 0;
    size_t end = 0;

    bool isEmpty() const { return begin == end; }
    auto operator<=>(const Range&) const = default;
  };

  size_t inputCount = 0;
  /// One for each constant. Those without a value here are bound as inputs are: a tensor's memory
  /// may change, and so may the GPU that "cuda" stands for.
  std::vector<std::optional<Value>> literals;
  std::vector<Instruction> instructions;
  std::vector<ValueId> outputs;
  /// By value: the last instruction to use it, `size()` for an output, or 0 if nothing does.
  std::vector<size_t> lastUse;

  size_t size() const { return instructions.size(); }
  bool isConstant(ValueId id) const {
    return id >= inputCount && id < inputCount + literals.size();
  }
  /// Null unless the value is one of `literals`.
  const Value* literal(ValueId id) const;

  /// Whether anything from `position` on may use the value.
  bool isLiveAt(ValueId id, size_t position) const { return lastUse[id] >= position; }

  /// Fills `lastUse`, once all else is there.
  void findLastUses(size_t valueCount);
};

}  // namespace fusewire
