#include "fuser/runtime/inputs/input_reader.h"

#include <c10/core/GradMode.h>

#include <algorithm>

namespace fusewire {

c10::ArrayRef<c10::IValue> membersOf(const c10::IValue& owner) {
  if (owner.isObject()) {
    return owner.toObjectRef().slots();
  }
  return owner.isTuple() ? owner.toTupleRef().elements().asArrayRef()
                         : c10::ArrayRef<c10::IValue>();
}

c10::ArrayRef<c10::IValue> itemsOf(const c10::IValue& list) {
  return list.isList() ? list.toListRef() : c10::ArrayRef<c10::IValue>();
}

bool holdsDefinedTensor(const c10::IValue& value) {
  return value.isTensor() ? value.toTensor().defined()
                          : std::ranges::any_of(itemsOf(value), holdsDefinedTensor);
}

void InputReader::start(const Frame& frame, const GlobalState& globalState) {
  frame_ = &frame;
  globalState_ = globalState;
  performed_ = nullptr;
}

void InputReader::performAll(const GuardSources& sources) {
  if (performed_ == &sources) {
    return;
  }
  release();
  collector_.restart(globalState_);
  for (const GuardSource& source : sources) {
    values_.push_back(evaluate(source, *this));
  }
  performed_ = &sources;
}

bool InputReader::isGradEnabled() {
  return c10::GradMode::is_enabled();
}

void InputReader::release() {
  std::fill(kept_.begin(), nextKept_, c10::IValue());
  nextKept_ = kept_.begin();
  values_.clear();
  performed_ = nullptr;
}

const c10::IValue* InputReader::hold(c10::IValue value) {
  if (nextKept_ == kept_.end()) {
    kept_.emplace_back();
    nextKept_ = std::prev(kept_.end());
  }
  return &(*nextKept_++ = std::move(value));
}

}  // namespace fusewire
