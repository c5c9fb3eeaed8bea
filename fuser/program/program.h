#pragma once

// What every front end builds, and all later phases work on: operators on typed values.
//
// An instruction may own regions, which nest. All instructions are stored in one list, each before
// those of its regions. So a position names a point anywhere in the nesting, and a plan can end,
// and the next begin, in the middle of a branch:
//
//     0  %y = prim::If(%c)        end: 5            y = -x if c else x.roll(1)
//          region:
//     1      %a = aten::neg(%x)
//     2      yield %a             end: 5
//          region:
//     3      %b = aten::roll(%x, 1)
//     4      yield %b             end: 5

#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "fuser/program/type.h"
#include "tensorexpr/operators/table.h"

namespace fusewire {

/// Values are numbered in order: the inputs, the constants, then what the instructions define.
using ValueId = uint32_t;

struct Program;

/// The instructions at positions [begin, end). The last that is not nested deeper is its exit: a
/// `Yield`, or for a branch an `Unknown` that stands for the whole region.
struct Region {
  size_t begin = 0;
  size_t end = 0;
  std::vector<ValueId> parameters;

  /// Whether its exit is an `Unknown`, and so its first instruction.
  bool isUnknownIn(const Program& program) const;
};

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
    Forward,       ///< The outputs are the inputs, as after a cast.
    Yield,         ///< Gives a region's results. In a branch, its outputs are the branch's.
    Branch,        ///< Takes the first of its two regions if its input is true.
    /// Its inputs are a count, a condition and the carried values. Its region takes a counter and
    /// those values, and yields a condition and them. Any further tensor that it yields is a row of
    /// an output, in a loop that runs its whole count. No plan ends within the region.
    Loop,
    Decomposed,  ///< An operator whose region is its definition. No plan ends within that either.
    Unknown,     ///< Only the fallback runs it. Its regions are there to be shown.
  };

  Kind kind = Kind::Unknown;
  std::string name;      ///< Such as "aten::add".
  std::string overload;  ///< Such as "Tensor".
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<Region> regions;
  /// The position at which to go on afterwards: past its regions, and for the exit of a branch's
  /// region past the branch.
  size_t end = 0;
  /// Set if it is in no group, so that the fallback runs it without a plan being sought.
  const char* whyOutside = nullptr;

  // Of an `Operator`:
  OperatorForm op;
  std::shared_ptr<const Operator> ownEntry;  ///< Holds the entry of `op`, if the table does not.
  std::vector<std::string> inputNames;
  std::vector<Argument> attributes;  ///< Arguments that are part of the instruction.
  bool unpacksResult = false;

  // Of a `Member`:
  uint32_t slot = 0;
  std::string attribute;  ///< Empty for the item of a tuple.

  /// Whether it passes over tensor data, if a plan compiles it.
  bool isWork() const {
    return kind == Kind::AddGradients || (kind == Kind::Operator && op.touchesData());
  }
};

/// Made by a `ProgramBuilder`.
struct Program {
  /// The instructions on the way from position `begin` to position `end`.
  struct Range {
    size_t begin = 0;
    size_t end = 0;

    bool isEmpty() const { return begin == end; }
    auto operator<=>(const Range&) const = default;
  };

  size_t inputCount = 0;
  std::vector<std::string> inputNames;
  std::vector<Type> types;  ///< By value.
  /// One for each constant. Those without a value here are bound as inputs are: a tensor's memory
  /// may change, and so may the GPU that "cuda" stands for.
  std::vector<std::optional<Value>> literals;
  std::vector<Instruction> instructions;
  std::vector<ValueId> outputs;

  // Outputs that no user sees. The programs that read them restore eager's layout and dtype.
  std::unordered_set<ValueId> outputsOfAnyLayout;
  std::unordered_set<ValueId> outputsOfAnyWidth;

  // These follow from the rest.
  /// By value: the last instruction to use it, `size()` for an output, or 0 if nothing does.
  std::vector<size_t> lastUse;
  /// By value: the position after the last instruction to use it, or 0 if none does.
  std::vector<size_t> endOfReads;
  std::unordered_set<std::string> attributeNames;  ///< The names that `Member`s read.
  /// Whether an instruction asks if a value is another, neither of which is `None`.
  bool comparesIdentities = false;

  size_t size() const { return instructions.size(); }
  bool isConstant(ValueId id) const {
    return id >= inputCount && id < inputCount + literals.size();
  }
  /// Null unless the value is one of `literals`.
  const Value* literal(ValueId id) const;

  /// Whether anything from `position` on may use the value.
  bool isLiveAt(ValueId id, size_t position) const { return lastUse[id] >= position; }
  ResultUses resultUsesOf(const Instruction& instruction) const;
  /// Whether a plan that ends at `position` may choose the value's strides.
  bool hasAnyLayoutAt(ValueId id, size_t position) const {
    return outputsOfAnyLayout.contains(id) && endOfReads[id] <= position;
  }
  /// Whether the instruction at `position`, which may be `size()`, is in no group.
  bool isOutsideAt(size_t position) const {
    return position < size() && instructions[position].whyOutside != nullptr;
  }
};

}  // namespace fusewire
