#pragma once

#include <span>
#include <vector>

#include "tensorexpr/lowering/lowering.h"

namespace fusewire {

/// The tensors that the branches of a turn choose between, where both ways run.
///
/// In eager such a result is one of its alternatives, and in a plan it is a copy. So none of them
/// takes a write, and the loop gives the result only if nothing else can reach the alternative.
class ChosenTensors {
 public:
  /// A tensor that a loop gives, with what stands for it at the start of a turn.
  struct Given {
    Tensor current;
    Tensor next;
  };

  explicit ChosenTensors(Lowering& lowering) : lowering_(&lowering) {}

  /// The turn's own stages start at `firstStage`.
  Tensor choose(const Expr& condition, const Tensor& ifTrue, const Tensor& ifFalse,
                size_t firstStage);

  /// Whether it shares its memory with a result or an alternative.
  bool involves(const Tensor& tensor) const;

  /// At the end of the turn. Refuses if the caller could tell a result from its alternative, and
  /// speculates that none is the tensor with which the loop began.
  void finish(std::span<const Given> given, const Expr& isFirstTurn);

 private:
  struct Alternative {
    Tensor tensor;
    Expr condition;
    bool isPrivate = false;  ///< The turn made it, and has shared it with nothing else.
  };

  struct Choice {
    Tensor result;
    std::vector<Alternative> alternatives;  ///< None is the result of another choice.
  };

  const Choice* choiceOf(const Tensor& tensor) const;

  Lowering* lowering_;
  std::vector<Choice> choices_;
};

}  // namespace fusewire
