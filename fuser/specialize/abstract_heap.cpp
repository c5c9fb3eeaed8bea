#include "fuser/specialize/abstract_heap.h"

#include <algorithm>
#include <utility>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {

/// Turns cells into the objects of a handover, each once.
class Cells::Packer {
 public:
  Packer(Cells& cells, Leftovers& leftovers) : cells_(&cells), leftovers_(&leftovers) {}

  Handover::ObjectId objectFor(CellId cell) {
    if (!packed_.contains(cell)) {
      Handover::Object object = pack(cell);
      packed_.emplace(cell, leftovers_->handover.objects.size());
      leftovers_->handover.objects.push_back(std::move(object));
    }
    return packed_.at(cell);
  }

 private:
  Handover::Object pack(CellId id) {
    using Kind = Handover::Object::Kind;
    const Cell& cell = cells_->cells_[id];
    if (cell.isOutside) {
      return {.kind = Kind::Read, .index = cells_->readOf(id)};
    }
    if (cell.tuple) {
      Handover::Object tuple{.kind = Kind::Tuple, .index = cell.id};
      for (const CellId item : *cell.tuple) {
        tuple.items.push_back(objectFor(item));
      }
      return tuple;
    }
    if (cell.value->is<std::string>()) {
      return {.kind = Kind::Text, .text = cell.value->as<std::string>()};
    }
    leftovers_->resultIds.push_back(cell.id);
    leftovers_->results.push_back(*cell.value);
    return {.kind = Kind::Result, .index = static_cast<uint32_t>(leftovers_->results.size() - 1)};
  }

  Cells* cells_;
  Leftovers* leftovers_;
  std::unordered_map<CellId, Handover::ObjectId> packed_;
};

CellId Cells::cellOf(ValueId id) {
  if (!named_.contains(id)) {
    const Value* literal = program_->literal(id);
    named_[id] = literal != nullptr ? add({.id = id, .isOutside = true, .value = *literal})
                                    : referenceTo(id, inputs_.frameValue(id));
  }
  return named_.at(id);
}

void Cells::define(ValueId id, CellId cell) {
  if (named_.insert_or_assign(id, cell).second) {
    defined_.push_back(id);
  }
}

CellId Cells::make(ValueId id, Value value) {
  return add({.id = id, .value = std::move(value)});
}

CellId Cells::makeTuple(ValueId id, std::vector<CellId> items) {
  return add({.id = id, .tuple = std::move(items)});
}

CellId Cells::member(ValueId id, CellId owner, uint32_t slot) {
  if (cells_[owner].tuple) {
    return cells_[owner].tuple->at(slot);
  }
  refuseUnless(isReference(owner), "it has no members");
  return referenceTo(id, inputs_.member(id, readOf(owner), slot));
}

Value Cells::valueOf(CellId cell) {
  if (cells_[cell].tuple) {
    return unsupported(Obstacle::Type);
  }
  if (cells_[cell].value) {
    return *cells_[cell].value;
  }
  const Value& bound = inputs_.bind(readOf(cell));
  if (!bound.is<Value::List>()) {
    return bound;
  }
  Value::List items = bound.as<Value::List>();
  for (const CellId item : appendedTo(cell)) {
    items.push_back(valueOf(item));
    if (items.back().is<Value::Unsupported>()) {
      return items.back();
    }
  }
  return items;
}

Expr Cells::areSame(CellId a, CellId b) {
  const auto isNone = [&](CellId cell) {
    return cells_[cell].value && cells_[cell].value->is<Value::None>();
  };
  if ((isNone(a) || isNone(b)) && !isReference(a) && !isReference(b)) {
    return boolConstant(isNone(a) && isNone(b));
  }
  if (cells_[a].isOutside && cells_[b].isOutside) {
    return inputs_.areSame(readOf(a), readOf(b));
  }
  const Tensor first = valueOf(a).as<Tensor>();
  const Tensor second = valueOf(b).as<Tensor>();
  // Two inputs may be one tensor, and an operator may have returned its argument.
  refuseUnless(first.isSameObject(second) || !first.storage().input || !second.storage().input,
               "two inputs may be one tensor");
  return boolConstant(first.isSameObject(second));
}

bool Cells::isDefined(CellId gradient) {
  if (isReference(gradient)) {
    return assume_->holds(inputs_.isDefined(readOf(gradient)));
  }
  const Value value = valueOf(gradient);
  return value.is<Value::List>() ? std::ranges::any_of(value.as<Value::List>(), &Value::is<Tensor>)
                                 : value.is<Tensor>();
}

Expr Cells::lengthOf(CellId list) {
  const int64_t appended = std::ssize(appendedTo(list));
  return inputs_.length(readOf(list)) + appended;
}

CellId Cells::itemOf(ValueId id, CellId list, ValueId index) {
  const std::vector<CellId> appended = appendedTo(list);
  if (const Value* literal = program_->literal(index)) {
    const int64_t position = literal->as<Expr>().integer().value();
    if (position < 0 && position >= -std::ssize(appended)) {
      return *(appended.end() + position);
    }
  }
  const Expr position = valueOf(cellOf(index)).as<Expr>();
  const Expr length = inputs_.length(readOf(list));
  const Expr lowest = appended.empty() ? -length : indexConstant(0);
  refuseUnless(assume_->holds(ge(position, lowest) & lt(position, length)),
               "the index is out of range, or that of a new item");
  const auto [item, isNew] = items_.try_emplace({list, cellOf(index)});
  if (isNew) {
    item->second = referenceTo(id, inputs_.item(id, readOf(list), position));
  }
  return item->second;
}

void Cells::append(CellId list, CellId item) {
  if (isReference(list)) {
    appends_.push_back({list, item});
    return;
  }
  Value::List items = valueOf(list).as<Value::List>();
  items.push_back(valueOf(item));
  items.back().requireSupported();
  replaceItems(list, std::move(items));
}

void Cells::replaceItems(CellId list, Value::List items) {
  refuseUnless(!cells_[list].isOutside, "it changes a list from outside the plan");
  changes_.emplace_back(list, std::exchange(*cells_[list].value, std::move(items)));
}

void Cells::rollBack(const Mark& mark) {
  for (; changes_.size() > mark.changes; changes_.pop_back()) {
    cells_[changes_.back().first].value = std::move(changes_.back().second);
  }
  defined_.resize(mark.definitions);
  appends_.resize(mark.appends);
}

Leftovers Cells::leftoversAt(size_t position) {
  Leftovers leftovers;
  Handover& handover = leftovers.handover;
  if (position == program_->size()) {
    handover.ids = program_->outputs;
  } else {
    std::ranges::copy_if(defined_, std::back_inserter(handover.ids),
                         [&](ValueId id) { return program_->isLiveAt(id, position); });
  }
  Packer packer(*this, leftovers);
  for (const ValueId id : handover.ids) {
    handover.values.push_back(packer.objectFor(cellOf(id)));
  }
  for (const Append& append : appends_) {
    handover.appends.push_back({readOf(append.list), packer.objectFor(append.item)});
  }
  handover.isDirect = appends_.empty() && handover.objects.size() == handover.values.size() &&
                      handover.objects.size() == leftovers.results.size();
  return leftovers;
}

CellId Cells::add(Cell cell) {
  cells_.push_back(std::move(cell));
  return cells_.size() - 1;
}

CellId Cells::referenceTo(ValueId id, ReadId read) {
  if (!references_.contains(read)) {
    references_[read] = add({.id = id, .isOutside = true, .read = read});
  }
  return references_.at(read);
}

ReadId Cells::readOf(CellId cell) {
  std::optional<ReadId>& read = cells_[cell].read;
  if (!read) {
    read = inputs_.frameValue(cells_[cell].id);
  }
  return *read;
}

std::vector<CellId> Cells::appendedTo(CellId list) {
  std::vector<CellId> items;
  for (const Append& append : appends_) {
    if (append.list == list || assume_->holds(areSame(append.list, list))) {
      items.push_back(append.item);
    }
  }
  return items;
}

}  // namespace fusewire
