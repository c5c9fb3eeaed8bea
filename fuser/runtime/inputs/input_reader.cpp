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
    perform(source);
  }
  performed_ = &sources;
}

void InputReader::perform(const GuardSource& source) {
  const c10::IValue* value = nullptr;
  switch (source.kind) {
    case GuardSource::Kind::Frame:
      value = &(*frame_)[source.id];
      break;
    case GuardSource::Kind::Member: {
      const c10::ArrayRef<c10::IValue> members = membersOf(*values_[source.subject]);
      value = &keep(source.detail < members.size() ? members[source.detail] : c10::IValue());
      break;
    }
    case GuardSource::Kind::Item:
      value = &keep(itemFor(source));
      break;
    case GuardSource::Kind::Length:
      value = &keep(static_cast<int64_t>(itemsOf(*values_[source.subject]).size()));
      break;
    case GuardSource::Kind::Identity:
      value = &keep(values_[source.subject]->is(*values_[source.detail]));
      break;
    case GuardSource::Kind::GradMode:
      value = &keep(c10::GradMode::is_enabled());
      break;
    case GuardSource::Kind::Defined:
      value = &keep(holdsDefinedTensor(*values_[source.subject]));
      break;
    case GuardSource::Kind::Describe:
      collector_.add(*values_[source.subject], source.origin, source.detail);
      break;
  }
  values_.push_back(value);
}

void InputReader::release() {
  std::fill(kept_.begin(), nextKept_, c10::IValue());
  nextKept_ = kept_.begin();
  values_.clear();
  performed_ = nullptr;
}

const c10::IValue& InputReader::keep(c10::IValue value) {
  if (nextKept_ == kept_.end()) {
    kept_.emplace_back();
    nextKept_ = std::prev(kept_.end());
  }
  return *nextKept_++ = std::move(value);
}

c10::IValue InputReader::itemFor(const GuardSource& source) const {
  const c10::ArrayRef<c10::IValue> items = itemsOf(*values_[source.subject]);
  const std::optional<size_t> position = source.positionAmong(items.size(), collector_.metadata());
  return position ? items[*position] : c10::IValue();
}

}  // namespace fusewire
