#include "tensorexpr/lowering/loop_builder.h"

#include <algorithm>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/lowering/written_rows.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

Expr bytesOf(const Tensor& tensor) {
  return tensor.numel() * byteSize(tensor.dtype());
}

/// Integers are an `Index` on the host.
Expr asHostNumber(const Expr& value) {
  return isInteger(value.dtype()) ? cast(DType::Index, value) : value;
}

}  // namespace

void requireSameLayout(Assumptions& assume, const Tensor& current, const Tensor& next) {
  refuseUnless(next.dtype() == current.dtype() && next.device() == current.device() &&
                   next.rank() == current.rank() &&
                   next.isWrappedNumber() == current.isWrappedNumber(),
               "a tensor changes its type from turn to turn");
  for (int64_t dim = 0; dim < current.rank(); ++dim) {
    const Expr& size = current.sizes()[dim];
    refuseUnless(!isLate(next.sizes()[dim]) && assume.match(next.sizes()[dim], size),
                 "a tensor changes its sizes from turn to turn");
    refuseUnless(assume.holds(eq(next.strides()[dim], current.strides()[dim]) | eq(size, 1)),
                 "a tensor changes its strides from turn to turn");
  }
}

LoopBuilder::LoopBuilder(Lowering& lowering) : lowering_(&lowering) {
  lowering.requireHostControl();
  turn_ = lowering.assume().introduceLate(DType::Index, Scalar(), {.min = 0});
  numbers_.push_back({turn_, indexConstant(0), turn_ + 1});
}

LoopBuilder::~LoopBuilder() = default;

Tensor LoopBuilder::carry(const Tensor& initial) {
  Assumptions& assume = lowering_->assume();
  refuseUnless(
      !hasNoElements(assume, initial.sizes()) && isNonOverlappingAndDense(assume, initial.layout()),
      "a tensor that it carries is empty or not dense");
  const Tensor first = laidOut(*lowering_, initial, initial.dtype(), initial.strides());
  const auto storage = std::make_shared<Storage>(first.storage());
  storage->isShared = true;
  Carried carried{initial, Tensor(storage, initial.isWrappedNumber())};
  if (storage->hostValue.defined()) {
    carried.number = carry(asHostNumber(storage->hostValue));
    storage->hostValue = cast(initial.dtype(), carried.number);
  }
  lowering_->carried_.insert(storage->contents.name);
  carried_.push_back(carried);
  return carried.current;
}

Expr LoopBuilder::carry(const Expr& initial) {
  Assumptions& assume = lowering_->assume();
  std::optional<Scalar> example = assume.exampleOf(initial);
  if (!example && initial.dtype() == DType::Index) {
    example = Scalar{1};  // Mostly it goes on counting from an earlier loop, and indexes rows.
  }
  numbers_.push_back({assume.introduceLate(initial.dtype(), example), initial});
  return numbers_.back().symbol;
}

void LoopBuilder::carryInPlace(const Tensor& tensor) {
  const auto isIt = [&](const Written& each) { return each.base.sharesStorage(tensor); };
  if (std::ranges::any_of(written_, isIt)) {
    return;
  }
  Storage& storage = tensor.storage();
  const Tensor base = tensor.base();
  lowering_->requireWritable(tensor);
  // Each turn stores all of it.
  refuseUnless(!storage.input && tensor.layout() == base.layout() &&
                   !hasNoElements(lowering_->assume(), base.sizes()),
               "it writes to an input, or to a part of a tensor from before the turn");
  const Buffer first = laidOut(*lowering_, base, base.dtype(), base.strides()).storage().contents;
  written_.push_back({base, storage, first.name});
  lowering_->carried_.insert(first.name);
  storage.contents = first;
  storage.hostValue = Expr();
}

void LoopBuilder::openRowsOf(const Tensor& tensor) {
  const Storage& storage = tensor.storage();
  const Tensor base = tensor.base();
  const auto isIt = [&](const Written& each) { return each.base.sharesStorage(tensor); };
  const bool isWritable = !storage.input && lowering_->isWritable(storage);
  if (isWritable && !hasOpenRows(tensor) && std::ranges::none_of(written_, isIt) &&
      base.rank() > 0 && !hasNoElements(lowering_->assume(), base.sizes()) &&
      isNonOverlappingAndDense(lowering_->assume(), base.layout())) {
    rows_.push_back(std::make_unique<WrittenRows>(*lowering_, base));
  }
}

void LoopBuilder::start() {
  lowering_->addControl(LoopStart());
  startIndex_ = lowering_->controls_.size() - 1;
  enclosure_.emplace(*lowering_);
  firstStage_ = lowering_->stages_.size();
  for (const Written& written : written_) {
    written.base.storage().firstStage = firstStage_;
  }
}

void LoopBuilder::setNext(const Tensor& current, const Tensor& next) {
  requireSameLayout(lowering_->assume(), current, next);
  const auto isIt = [&](const Carried& each) { return each.current.isSameObject(current); };
  Carried& carried = *std::ranges::find_if(carried_, isIt);
  carried.next = next;
  if (!carried.number.defined()) {
    passOn(current.storage().contents.name, next, current.strides());
  }
}

void LoopBuilder::setNext(const Expr& current, const Expr& next) {
  refuseUnless(next.dtype() == current.dtype(), "a number changes its type from turn to turn");
  std::ranges::find(numbers_, current, &CarriedNumber::symbol)->next = next;
}

void LoopBuilder::writeRow(const Tensor& row, const Tensor& value) {
  rowsOf(row)->write(row, value);
}

Tensor LoopBuilder::stack(const Tensor& part, const Expr& index, const Expr& length) {
  Assumptions& assume = lowering_->assume();
  refuseUnless(!hasNoElements(assume, part.sizes()) && !isLate(length),
               "its results are empty, or their length comes late");
  const std::string stored = storedAs(part, stridesFor(assume, part.sizes()));
  Exprs sizes = part.sizes();
  sizes.insert(sizes.begin(), length);
  const Exprs strides = stridesFor(assume, sizes);
  // The name of a stage that no other stack has makes this one's.
  const Buffer whole{"rows" + std::to_string(end_.stacks.size()) + stored, part.dtype(), strides};
  end_.stacks.push_back({stored, whole, product(sizes), index * bytesOf(part), bytesOf(part)});
  return Tensor(std::make_shared<Storage>(Storage{.device = part.device(),
                                                  .layout = {sizes, strides, indexConstant(0)},
                                                  .contents = whole,
                                                  .isShared = true}));
}

void LoopBuilder::collect(size_t item, const Tensor* tensor) {
  if (tensor != nullptr) {
    Storage& storage = tensor->storage();
    refuseUnless(!lowering_->carried_.contains(storage.contents.name),
                 "it appends a tensor of the turn before");
    refuseUnless(!hasNoElements(lowering_->assume(), storage.layout.sizes),
                 "it appends an empty tensor");
    storage.isShared = true;
    if (!storage.input) {
      storage.hostValue = Expr();  // A kernel must fill each turn's own memory.
    }
  }
  lowering_->addControl(Collect{item});
}

bool LoopBuilder::isCurrent(const Tensor& tensor) const {
  return std::ranges::any_of(
      carried_, [&](const Carried& each) { return each.current.sharesStorage(tensor); });
}

void LoopBuilder::finish(const Expr& goesOn) {
  for (const Carried& carried : carried_) {
    if (carried.number.defined()) {
      const Tensor& next = carried.next.value();
      const Expr known = next.hostValue();
      setNext(carried.number, known.defined() ? asHostNumber(known) : lowering_->read(next));
    }
  }
  for (const Written& written : written_) {
    requireUnshared(written.base);
    passOn(written.current, written.base, written.base.strides());
  }
  for (const std::unique_ptr<WrittenRows>& rows : rows_) {
    requireUnshared(rows->base());
    rows->stackInto(end_);
  }
  enclosure_.reset();
  for (const CarriedNumber& number : numbers_) {
    ensure(number.next.defined(), "each carried number has a next value");
    lowering_->assume().forgetExample(number.symbol);
  }
  lowering_->controls_[startIndex_].kind = LoopStart{numbers_};
  end_.goesOn = goesOn;
  lowering_->addControl(end_);
  readResultsFromCopies();
  for (const Written& written : written_) {
    written.base.storage().firstStage = written.before.firstStage;
  }
  for (const std::unique_ptr<WrittenRows>& rows : rows_) {
    rows->giveContents();
  }
}

void LoopBuilder::undoWrites() {
  for (const Written& written : written_) {
    written.base.storage() = written.before;
  }
  for (const std::unique_ptr<WrittenRows>& rows : rows_) {
    rows->undoWrites();
  }
}

void LoopBuilder::requireUnshared(const Tensor& base) const {
  const auto isCopied = [&](const Carried& each) {
    return each.initial.sharesStorage(base) || each.next.value().sharesStorage(base);
  };
  refuseUnless(!base.storage().isShared && std::ranges::none_of(carried_, isCopied),
               "it writes to a tensor that it also carries or appends");
}

void LoopBuilder::passOn(const std::string& current, const Tensor& next, Exprs strides) {
  // Always a new stage: two that take turns with one buffer would undo each other's exchange.
  end_.tensors.push_back({current, store(next, std::move(strides)), bytesOf(next)});
}

LoopBuilder::WrittenRows* LoopBuilder::rowsOf(const Tensor& tensor) const {
  const auto found = std::ranges::find_if(rows_, [&](const std::unique_ptr<WrittenRows>& rows) {
    return rows->base().sharesStorage(tensor);
  });
  return found == rows_.end() ? nullptr : found->get();
}

std::string LoopBuilder::store(const Tensor& tensor, Exprs strides) {
  copies_.emplace_back(tensor, laidOut(*lowering_, tensor, tensor.dtype(), std::move(strides)));
  return copies_.back().second.storage().contents.name;
}

std::string LoopBuilder::storedAs(const Tensor& tensor, Exprs strides) {
  for (const auto& [original, copy] : copies_) {
    if (original.isSameObject(tensor) && copy.strides() == strides) {
      return copy.storage().contents.name;
    }
  }
  return store(tensor, std::move(strides));
}

/// So that no turn stores a tensor a second time for what follows the loop.
void LoopBuilder::readResultsFromCopies() {
  for (const auto& [original, copy] : copies_) {
    const Storage& storage = original.storage();
    if (original.isBase() && !storage.input && !storage.isShared &&
        storage.firstStage >= firstStage_) {
      Lowering::replaceContents(original,
                                laidOut(*lowering_, copy, copy.dtype(), original.strides()));
    }
  }
}

}  // namespace fusewire
