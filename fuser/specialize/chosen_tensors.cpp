#include "fuser/specialize/chosen_tensors.h"

#include <algorithm>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/lowering/loop_builder.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {

Tensor ChosenTensors::choose(const Expr& condition, const Tensor& ifTrue, const Tensor& ifFalse,
                             size_t firstStage) {
  if (ifTrue.isSameObject(ifFalse)) {
    return ifTrue;
  }
  requireSameLayout(lowering_->assume(), ifTrue, ifFalse);
  refuseUnless(
      !ifTrue.isWrappedNumber() && isNonOverlappingAndDense(lowering_->assume(), ifTrue.layout()),
      "a tensor that it chooses is not dense");
  Choice choice{lowering_->compute(
      {ifTrue.dtype(), ifTrue.device(), ifTrue.sizes(), ifTrue.strides()},
      [&](const Exprs& at) { return select(condition, ifTrue.at(at), ifFalse.at(at)); })};
  for (const auto& [tensor, isTaken] : {std::pair(ifTrue, condition), {ifFalse, ~condition}}) {
    const Choice* earlier = choiceOf(tensor);
    Storage& storage = tensor.storage();
    if (earlier != nullptr && tensor.isSameObject(earlier->result)) {
      for (Alternative alternative : earlier->alternatives) {
        alternative.condition = alternative.condition & isTaken;
        choice.alternatives.push_back(std::move(alternative));
      }
    } else {
      const bool isOwn = !storage.input && storage.firstStage >= firstStage;
      choice.alternatives.push_back(
          {tensor, isTaken, isOwn && tensor.isBase() && !storage.isShared});
    }
    storage.isShared = true;
  }
  choice.result.storage().isShared = true;
  choices_.push_back(choice);
  return choice.result;
}

bool ChosenTensors::involves(const Tensor& tensor) const {
  const auto isIt = [&](const Alternative& each) { return each.tensor.sharesStorage(tensor); };
  return std::ranges::any_of(choices_, [&](const Choice& choice) {
    return choice.result.sharesStorage(tensor) || std::ranges::any_of(choice.alternatives, isIt);
  });
}

void ChosenTensors::finish(std::span<const Given> given, const Expr& isFirstTurn) {
  constexpr const char* kShared = "a branch chooses a tensor that is also reached in another way";
  // The memory that each of `given` may have in eager.
  std::vector<const Storage*> reached;
  for (const auto& [current, next] : given) {
    if (const Choice* choice = choiceOf(next)) {
      for (const Alternative& alternative : choice->alternatives) {
        reached.push_back(&alternative.tensor.storage());
      }
    } else {
      reached.push_back(&next.storage());
    }
  }
  for (const auto& [current, next] : given) {
    const Choice* choice = choiceOf(next);
    if (choice == nullptr) {
      continue;
    }
    refuseUnless(next.isSameObject(choice->result), kShared);
    for (const auto& [tensor, condition, isPrivate] : choice->alternatives) {
      if (tensor.isSameObject(current)) {
        lowering_->expect(~(condition & isFirstTurn));
      } else {
        refuseUnless(isPrivate && std::ranges::count(reached, &tensor.storage()) == 1, kShared);
      }
    }
  }
  for (const Choice& choice : choices_) {
    choice.result.storage().isShared = false;
  }
}

const ChosenTensors::Choice* ChosenTensors::choiceOf(const Tensor& tensor) const {
  const auto found = std::ranges::find_if(
      choices_, [&](const Choice& choice) { return choice.result.sharesStorage(tensor); });
  return found == choices_.end() ? nullptr : &*found;
}

}  // namespace fusewire
