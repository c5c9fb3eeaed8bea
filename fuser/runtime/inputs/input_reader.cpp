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

void InputReader::start(const Frame& frame, const Ambient& ambient) {
  frame_ = &frame;
  ambient_ = ambient;
  performed_ = nullptr;
}

void InputReader::performAll(const Reads& reads) {
  if (performed_ == &reads) {
    return;
  }
  release();
  describer_.restart(ambient_);
  for (const Read& read : reads) {
    perform(read);
  }
  performed_ = &reads;
}

void InputReader::perform(const Read& read) {
  const c10::IValue* value = nullptr;
  switch (read.kind) {
    case Read::Kind::Frame:
      value = &(*frame_)[read.id];
      break;
    case Read::Kind::Member: {
      const c10::ArrayRef<c10::IValue> members = membersOf(*values_[read.subject]);
      value = &keep(read.detail < members.size() ? members[read.detail] : c10::IValue());
      break;
    }
    case Read::Kind::Item:
      value = &keep(itemFor(read));
      break;
    case Read::Kind::Length:
      value = &keep(static_cast<int64_t>(itemsOf(*values_[read.subject]).size()));
      break;
    case Read::Kind::Identity:
      value = &keep(values_[read.subject]->is(*values_[read.detail]));
      break;
    case Read::Kind::GradMode:
      value = &keep(c10::GradMode::is_enabled());
      break;
    case Read::Kind::Defined:
      value = &keep(holdsDefinedTensor(*values_[read.subject]));
      break;
    case Read::Kind::Describe:
      describer_.add(*values_[read.subject], read.origin, read.detail);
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

c10::IValue InputReader::itemFor(const Read& read) const {
  const c10::ArrayRef<c10::IValue> items = itemsOf(*values_[read.subject]);
  const std::optional<size_t> position = read.positionAmong(items.size(), describer_.description());
  return position ? items[*position] : c10::IValue();
}

}  // namespace fusewire
