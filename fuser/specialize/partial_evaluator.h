#pragma once

#include <optional>

#include "fuser/program/autodiff/cones.h"
#include "fuser/specialize/abstract_heap.h"
#include "fuser/specialize/pending_writes.h"
#include "fuser/specialize/unbound_lists.h"
#include "fuser/support/activity.h"

namespace fusewire {

class RolledLoop;

/// One attempt at lowering a program's instructions, along the path that this call takes from
/// `begin` up to the first that is refused. Inputs are read and bound as they are first used, so a
/// plan assumes nothing about those of later instructions or of other paths.
class PartialEvaluator {
 public:
  PartialEvaluator(const Program& program, size_t begin, CallReader& call,
                   ShapeProfile& shapeProfile, Assumptions& assume, const Options& options,
                   std::optional<Cut> cut);

  /// The instructions that were lowered.
  Program::Range range() const { return range_; }
  /// Why the next was not, unless the program ends there or a new plan should start there.
  const std::optional<RefusedNode>& refusal() const { return refusal_; }

  const std::vector<Stage>& stages() const { return lowering_.stages(); }
  const Controls& controls() const { return lowering_.controls(); }
  std::vector<Stage> inputWrites() const { return lowering_.inputWrites(); }
  LiveOuts liveOuts() { return heap_.liveOutsAt(range_.end); }

  /// Whether it must be lowered again, since a graph break costs less right after its last effect.
  bool hasMovedItsEnd() const { return hasMovedItsEnd_; }
  /// Set if it must be lowered again, and end sooner, for the sake of autograd or of a list.
  std::optional<Cut> neededCut();
  DerivativeAndValues derivativeOf(const LiveOuts& liveOuts);

  bool speculates() const { return lowering_.speculates() || takesBothWays_; }
  const Binder& binder() const { return heap_.inputs().binder(); }
  /// Also reads and binds all that an earlier attempt did.
  void catchUpWith(const GuardSources& earlier) { heap_.inputs().catchUpWith(earlier); }

 private:
  bool shouldEndAt(size_t position) const;
  /// Returns the position of the next instruction on the path.
  size_t lower(size_t position);
  /// All but its exit. A refusal names the instruction, and says `where` that is.
  void lowerRegion(const Region& region, const char* where);
  size_t followBranch(size_t position);
  void takeBothWays(size_t position, const Expr& condition);
  void unrollLoop(size_t position);
  void rollLoop(size_t position);
  void requireNoGradients() const;
  void followDefinition(size_t position);
  Value::List lowerOperator(size_t position);
  void unbindForLoop(size_t position);
  void lowerListItem(size_t position);
  void lowerListLength(size_t position);
  void addGradients(const Instruction& instruction);
  void editList(const Instruction& instruction, const std::vector<HeapId>& inputs);
  /// The tape, once it knows of all inputs that have been bound.
  Tape& tape();
  void lowerOnHeap(const Instruction& instruction);

  std::vector<HeapId> objectsOf(const std::vector<ValueId>& ids);
  Value::List valuesOf(const std::vector<ValueId>& ids);
  void nameObjects(const std::vector<ValueId>& ids, std::span<const HeapId> objects);
  void define(const std::vector<ValueId>& ids, Value::List values);

  const Program* program_;
  Program::Range range_;
  BranchProfile* branchProfile_;
  AbstractHeap heap_;
  Lowering lowering_;
  std::optional<Cut> cut_;
  Tape tape_;
  UnboundLists unbound_;
  PendingWrites pendingWrites_;
  RolledLoop* rolledLoop_ = nullptr;  ///< The innermost that is being lowered.
  bool takesBothWays_ = false;
  bool hasMovedItsEnd_ = false;
  uint64_t lastLoopCount_ = 0;
  uint64_t path_ = 0;
  std::optional<RefusedNode> refusal_;
};

}  // namespace fusewire
