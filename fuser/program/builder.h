#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fuser/program/program.h"

namespace fusewire {

/// Builds a program from the first instruction to the last. Inputs and constants may be added at
/// any time, so its values have numbers of their own until `finish`.
class ProgramBuilder {
 public:
  ValueId addInput(Type type, std::string name);
  /// Without a `literal`, plans bind it as they do an input.
  ValueId addConstant(Type type, std::optional<Value> literal);
  /// For an instruction or a region to define.
  ValueId makeValue(Type type);

  const Type& typeOf(ValueId id) const { return values_[id].type; }
  /// The position that the next instruction gets.
  size_t size() const { return program_.size(); }

  /// Appends to the innermost open region, and returns the position. Its `regions` and its `end`
  /// are the builder's to fill.
  size_t add(Instruction instruction);

  /// Opens the next region of the instruction at `owner`, after which nothing else has been added.
  void beginRegion(size_t owner, std::vector<ValueId> parameters = {});
  /// Closes the innermost one with a `Yield`.
  void endRegion(std::vector<ValueId> results);
  /// Closes a region of a branch whose only instruction, an `Unknown`, defines the branch's
  /// outputs.
  void endUnknownRegion();

  // See `Program::outputsOfAnyLayout`.
  void allowAnyLayout(ValueId output) { program_.outputsOfAnyLayout.insert(output); }
  void allowAnyWidth(ValueId output) { program_.outputsOfAnyWidth.insert(output); }

  /// Throws an `InternalError` if the program breaks a rule. Afterwards only `finalId` may be
  /// called.
  Program finish(std::vector<ValueId> outputs);
  /// The number in the finished program of one of the builder's values.
  ValueId finalId(ValueId id) const { return finalIds_[id]; }

 private:
  enum class Origin : uint8_t { Input, Constant, Instruction };

  struct NewValue {
    Type type;
    Origin origin = Origin::Instruction;
  };

  ValueId addValue(Type type, Origin origin);
  void closeRegion();
  void renumber();

  Program program_;
  std::vector<NewValue> values_;
  std::vector<size_t> owners_;  ///< Of the open regions, the innermost last.
  std::vector<ValueId> finalIds_;
};

}  // namespace fusewire
