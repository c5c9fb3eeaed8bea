#include "fuser/specialize/abstract_heap.h"

#include <algorithm>
#include <utility>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

constexpr const char* kFilledByLoop = "it takes a list that a loop fills";

}  // namespace

/// Turns objects into the objects of an output spec, each once.
class AbstractHeap::Packer {
 public:
  Packer(AbstractHeap& heap, LiveOuts& liveOuts) : heap_(&heap), liveOuts_(&liveOuts) {}

  OutputSpec::ObjectId objectFor(HeapId object) {
    if (!packed_.contains(object)) {
      OutputSpec::Object packed = pack(object);
      packed_.emplace(object, liveOuts_->outputSpec.objects.size());
      liveOuts_->outputSpec.objects.push_back(std::move(packed));
    }
    return packed_.at(object);
  }

 private:
  OutputSpec::Object pack(HeapId id) {
    using Kind = OutputSpec::Object::Kind;
    const HeapObject& object = heap_->objects_[id];
    if (object.isOutside) {
      return {.kind = Kind::GuardSource, .index = heap_->sourceOf(id)};
    }
    if (object.tuple) {
      OutputSpec::Object tuple{.kind = Kind::Tuple, .index = object.id};
      for (const HeapId item : *object.tuple) {
        tuple.items.push_back(objectFor(item));
      }
      return tuple;
    }
    if (object.value->is<std::string>()) {
      return {.kind = Kind::Text, .text = object.value->as<std::string>()};
    }
    liveOuts_->resultIds.push_back(object.id);
    liveOuts_->results.push_back(*object.value);
    return {.kind = Kind::Result, .index = static_cast<uint32_t>(liveOuts_->results.size() - 1)};
  }

  AbstractHeap* heap_;
  LiveOuts* liveOuts_;
  std::unordered_map<HeapId, OutputSpec::ObjectId> packed_;
};

HeapId AbstractHeap::objectOf(ValueId id) {
  if (!named_.contains(id)) {
    const Value* literal = program_->literal(id);
    named_[id] = literal != nullptr ? add({.id = id, .isOutside = true, .value = *literal})
                                    : referenceTo(id, inputs_.frameValue(id));
  }
  return named_.at(id);
}

void AbstractHeap::define(ValueId id, HeapId object) {
  if (named_.insert_or_assign(id, object).second) {
    defined_.push_back(id);
  }
}

HeapId AbstractHeap::make(ValueId id, Value value) {
  return add({.id = id, .value = std::move(value)});
}

HeapId AbstractHeap::makeTuple(ValueId id, std::vector<HeapId> items) {
  return add({.id = id, .tuple = std::move(items)});
}

HeapId AbstractHeap::member(ValueId id, HeapId owner, uint32_t slot) {
  if (objects_[owner].tuple) {
    return objects_[owner].tuple->at(slot);
  }
  refuseUnless(isReference(owner), "it has no members");
  return referenceTo(id, inputs_.member(id, sourceOf(owner), slot));
}

Value AbstractHeap::valueOf(HeapId object) {
  if (objects_[object].tuple) {
    return unsupported(FallbackReason::Type);
  }
  if (objects_[object].value) {
    refuseUnless(!defersAppends(object), kFilledByLoop);
    return *objects_[object].value;
  }
  const Value& bound = inputs_.bind(sourceOf(object));
  if (!bound.is<Value::List>()) {
    return bound;
  }
  Value::List items = bound.as<Value::List>();
  for (const HeapId item : appendedTo(object)) {
    items.push_back(valueOf(item));
    if (items.back().is<Value::Unsupported>()) {
      return items.back();
    }
  }
  return items;
}

Expr AbstractHeap::areSame(HeapId a, HeapId b) {
  const auto isNone = [&](HeapId object) {
    return objects_[object].value && objects_[object].value->is<Value::None>();
  };
  if ((isNone(a) || isNone(b)) && !isReference(a) && !isReference(b)) {
    return boolConstant(isNone(a) && isNone(b));
  }
  if (objects_[a].isOutside && objects_[b].isOutside) {
    return inputs_.areSame(sourceOf(a), sourceOf(b));
  }
  const Tensor first = valueOf(a).as<Tensor>();
  const Tensor second = valueOf(b).as<Tensor>();
  // Two inputs may be one tensor, and an operator may have returned its argument.
  refuseUnless(first.isSameObject(second) || !first.storage().input || !second.storage().input,
               "two inputs may be one tensor");
  return boolConstant(first.isSameObject(second));
}

bool AbstractHeap::isDefined(HeapId gradient) {
  if (isReference(gradient)) {
    return assume_->holds(inputs_.isDefined(sourceOf(gradient)));
  }
  const Value value = valueOf(gradient);
  const auto isTensor = [](const Value& v) { return v.is<Tensor>() || v.is<Value::Encoded>(); };
  return value.is<Value::List>() ? std::ranges::any_of(value.as<Value::List>(), isTensor)
                                 : isTensor(value);
}

bool AbstractHeap::isUninitialised(HeapId object) const {
  const HeapObject& found = objects_[object];
  return found.isOutside && found.value && found.value->is<Value::Unsupported>();
}

bool AbstractHeap::defersAppends(HeapId list) const {
  return isReference(list) || std::ranges::count(appends_, list, &Append::list) > 0;
}

Expr AbstractHeap::lengthOf(HeapId list) {
  Expr appended = indexConstant(0);
  for (const Append& append : appends_) {
    if (areSameList(append.list, list)) {
      appended = appended + (append.isCollection ? counts_[append.item] : indexConstant(1));
    }
  }
  return appended + (isReference(list)
                         ? inputs_.length(sourceOf(list))
                         : indexConstant(std::ssize(objects_[list].value->as<Value::List>())));
}

HeapId AbstractHeap::itemOf(ValueId id, HeapId list, ValueId index) {
  const std::vector<HeapId> appended = appendedTo(list);
  if (const Value* literal = program_->literal(index)) {
    const int64_t position = literal->as<Expr>().integer().value();
    if (position < 0 && position >= -std::ssize(appended)) {
      return *(appended.end() + position);
    }
  }
  const Expr position = valueOf(objectOf(index)).as<Expr>();
  const Expr length = inputs_.length(sourceOf(list));
  const Expr lowest = appended.empty() ? -length : indexConstant(0);
  refuseUnless(assume_->holds(ge(position, lowest) & lt(position, length)),
               "the index is out of range, or that of a new item");
  const auto [item, isNew] = items_.try_emplace({list, objectOf(index)});
  if (isNew) {
    item->second = referenceTo(id, inputs_.item(id, sourceOf(list), position));
  }
  return item->second;
}

void AbstractHeap::append(HeapId list, HeapId item) {
  if (defersAppends(list)) {
    appends_.push_back({list, item});
    return;
  }
  Value::List items = valueOf(list).as<Value::List>();
  items.push_back(valueOf(item));
  items.back().requireSupported();
  replaceItems(list, std::move(items));
}

void AbstractHeap::replaceItems(HeapId list, Value::List items) {
  refuseUnless(!objects_[list].isOutside, "it changes a list from outside the plan");
  changes_.emplace_back(list, std::exchange(*objects_[list].value, std::move(items)));
}

uint32_t AbstractHeap::addCollection(HeapId list) {
  refuseUnless(isReference(list) || !objects_[list].isOutside,
               "it changes a list from outside the plan");
  const uint32_t collection = counts_.size();
  counts_.push_back(indexConstant(0));
  appends_.push_back({list, collection, /*isCollection=*/true});
  return collection;
}

size_t AbstractHeap::collect(CollectedItem item) {
  counts_[item.collection] = counts_[item.collection] + select(item.condition, indexConstant(1), 0);
  collected_.push_back(std::move(item));
  return collected_.size() - 1;
}

bool AbstractHeap::areSameList(HeapId a, HeapId b) {
  return a == b || (isReference(a) && isReference(b) && assume_->holds(areSame(a, b)));
}

bool AbstractHeap::holdsBefore(HeapId end, const Tensor& tensor) const {
  const auto isIt = [&](const Value& value) {
    return value.is<Tensor>() && value.as<Tensor>().isSameObject(tensor);
  };
  return std::ranges::any_of(std::span(objects_).first(end), [&](const HeapObject& object) {
    const Value value = object.value.value_or(Value());
    return value.is<Value::List>() ? std::ranges::any_of(value.as<Value::List>(), isIt)
                                   : isIt(value);
  });
}

void AbstractHeap::rollBack(const Mark& mark) {
  for (; changes_.size() > mark.changes; changes_.pop_back()) {
    objects_[changes_.back().first].value = std::move(changes_.back().second);
  }
  defined_.resize(mark.definitions);
  appends_.resize(mark.appends);
  collected_.resize(mark.items);
}

LiveOuts AbstractHeap::liveOutsAt(size_t position) {
  LiveOuts liveOuts{.items = collected_};
  OutputSpec& outputSpec = liveOuts.outputSpec;
  if (position == program_->size()) {
    outputSpec.ids = program_->outputs;
  } else {
    std::ranges::copy_if(defined_, std::back_inserter(outputSpec.ids),
                         [&](ValueId id) { return program_->isLiveAt(id, position); });
  }
  Packer packer(*this, liveOuts);
  for (const ValueId id : outputSpec.ids) {
    outputSpec.values.push_back(packer.objectFor(objectOf(id)));
  }
  for (const Append& append : appends_) {
    const uint32_t item = append.isCollection ? append.item : packer.objectFor(append.item);
    outputSpec.appends.push_back({packer.objectFor(append.list), item, append.isCollection});
  }
  outputSpec.isDirect = appends_.empty() && outputSpec.objects.size() == outputSpec.values.size() &&
                        outputSpec.objects.size() == liveOuts.results.size();
  return liveOuts;
}

HeapId AbstractHeap::add(HeapObject object) {
  objects_.push_back(std::move(object));
  return objects_.size() - 1;
}

HeapId AbstractHeap::referenceTo(ValueId id, SourceId source) {
  if (!references_.contains(source)) {
    references_[source] = add({.id = id, .isOutside = true, .source = source});
  }
  return references_.at(source);
}

SourceId AbstractHeap::sourceOf(HeapId object) {
  std::optional<SourceId>& source = objects_[object].source;
  if (!source) {
    source = inputs_.frameValue(objects_[object].id);
  }
  return *source;
}

std::vector<HeapId> AbstractHeap::appendedTo(HeapId list) {
  std::vector<HeapId> items;
  for (const Append& append : appends_) {
    if (areSameList(append.list, list)) {
      refuseUnless(!append.isCollection, kFilledByLoop);
      items.push_back(append.item);
    }
  }
  return items;
}

}  // namespace fusewire
