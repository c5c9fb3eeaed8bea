#pragma once

#include <vector>

#include "fuser/specialize/abstract_heap.h"
#include "fuser/specialize/chosen_tensors.h"
#include "tensorexpr/lowering/loop_builder.h"

namespace fusewire {

/// Whether any of its instructions passes over tensor data.
bool hasWork(const Program& program, const Region& region);
/// The same for the regions of the instruction at `position`.
bool hasWorkWithin(const Program& program, size_t position);

/// Whether the instruction there is a `Loop` with such work. Any other is unrolled.
bool isRolledLoop(const Program& program, size_t position);

/// A `Loop` instruction that stays a loop of the plan. Its body is lowered once, between
/// `start` and `finish`, and must run at least once.
///
/// It carries tensors, numbers and tuples of those. Any other value must stay the same object, as
/// must a tensor that it writes.
class RolledLoop {
 public:
  /// While it lives, what is lowered is one way of a branch. That runs in each turn, but appends
  /// and writes rows only where `condition` holds.
  class Way {
   public:
    Way(RolledLoop& loop, const Expr& condition);
    Way(const Way&) = delete;
    Way& operator=(const Way&) = delete;
    ~Way();

   private:
    RolledLoop* loop_;
    Expr outerCondition_;
    HeapId outerFirstOwned_;
  };

  RolledLoop(const Program& program, size_t position, AbstractHeap& heap, Lowering& lowering);

  /// Names the body's parameters. `outer` is the rolled loop around it, if any.
  void start(const RolledLoop* outer);

  /// Whether this turn, or this way, made the list, which may therefore change as it does outside
  /// loops.
  bool owns(HeapId list) const { return list >= firstOwned_ && !heap_->isReference(list); }
  /// For any other list.
  void append(HeapId list, const Value& item);

  /// Whether the operator is in place, and its target a part of a tensor from before the loop.
  bool writesRow(const OperatorForm& op, const std::vector<Argument>& arguments) const;
  /// `lowerCall`, for such an operator.
  Value writeRow(const OperatorForm& op, std::vector<Argument> arguments);

  /// The object for a branch's output `id`, from those that its two ways give.
  HeapId choose(ValueId id, const Expr& condition, HeapId ifTrue, HeapId ifFalse);

  /// Names the loop's outputs.
  void finish();
  /// After a refusal.
  void undoWrites() { builder_.undoWrites(); }

 private:
  struct OpenCollection {
    HeapId list = 0;
    uint32_t collection = 0;
    Expr count;  ///< At the start of a turn.
  };

  HeapId carry(ValueId parameter, HeapId initial);
  Value carry(const Value& initial);
  void openCollection(HeapId list);
  const OpenCollection* collectionOf(HeapId list) const;

  /// The tensors and numbers that are carried for a value of the parameter's type.
  Value::List leavesOf(ValueId parameter, HeapId object);
  /// The reverse.
  HeapId objectOf(ValueId id, const Value::List& leaves);
  /// Returns the object that the loop gives for the carried value at `index`.
  HeapId passOn(size_t index, HeapId next);

  const Program* program_;
  const Instruction* loop_;
  AbstractHeap* heap_;
  Lowering* lowering_;
  LoopBuilder builder_;
  Expr count_;
  const RolledLoop* outer_ = nullptr;
  HeapId firstObject_ = 0;
  HeapId firstOwned_ = 0;
  size_t firstStage_ = 0;
  Expr condition_;  ///< Of the ways that are being lowered.
  ChosenTensors chosen_;
  std::vector<ChosenTensors::Given> given_;
  std::vector<HeapId> initial_;
  std::vector<HeapId> current_;  ///< The initial object, where the turns share that.
  std::vector<OpenCollection> collections_;
};

}  // namespace fusewire
