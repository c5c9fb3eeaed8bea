#pragma once

#include <optional>
#include <unordered_map>

#include "fuser/activity.h"
#include "fuser/planning/binder.h"
#include "fuser/planning/program.h"

namespace fusewire {

/// One attempt at lowering a program's instructions, from `begin` up to the first that is refused.
/// Inputs are bound as they are first used, so a plan assumes nothing about those of later ones.
class SegmentLowering {
 public:
  /// `call` describes `program.inputsOf({begin, program.size()})`.
  SegmentLowering(const Program& program, size_t begin, const Description& call, History& history,
                  Assumptions& assume, const Options& options);

  /// The instructions that were lowered.
  Program::Range range() const { return range_; }
  /// Why the next was not, unless the program ends there.
  const std::optional<RefusedNode>& refusal() const { return refusal_; }

  const std::vector<Stage>& stages() const { return lowering_.stages(); }
  /// Of a value that the lowered instructions define.
  const Value& valueOf(ValueId id) const { return values_.at(id); }

  const Binder& binder() const { return binder_; }
  size_t inputCount() const { return inputCount_; }
  /// Binds further inputs until `count` are bound.
  void bindInputs(size_t count);

 private:
  Value::List valuesOf(const std::vector<ValueId>& ids);
  void define(const std::vector<ValueId>& ids, const Value::List& values);
  void lower(const Instruction& instruction);
  Value::List resultsOf(const Instruction& instruction, Value::List arguments);
  Value::List follow(const Body& body, const Value::List& parameters);
  Value::List followLoop(const Instruction& loop, const Value::List& arguments);

  const Program* program_;
  Program::Range range_;
  Binder binder_;
  Lowering lowering_;
  std::unordered_map<ValueId, Value> values_;
  size_t inputCount_ = 0;
  std::optional<RefusedNode> refusal_;
};

}  // namespace fusewire
