#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "fuser/specialize/output_spec.h"
#include "fuser/specialize/segment_inputs.h"

namespace fusewire {

using HeapId = uint32_t;

/// What each turn of a loop appends: a tensor or a number. A *collection* gathers such items for
/// one list while the plan runs.
struct CollectedItem {
  uint32_t collection = 0;
  Value value;
  Expr condition;  ///< Whether a turn appends it.
};

/// An `OutputSpec`, with the values that the plan must make for it.
struct LiveOuts {
  OutputSpec outputSpec;
  std::vector<ValueId> resultIds;
  Value::List results;
  std::vector<CollectedItem> items;
};

/// The objects that a program's values name while it is lowered. Several values may name one
/// object, and then all see a change to the list that it holds.
///
/// An object from outside the plan is only a reference until an operator needs its contents, so
/// anything can pass through. Appends to such a list wait until the plan has run, as do all from
/// the first that a loop makes. No method changes a list before it refuses.
class AbstractHeap {
 public:
  AbstractHeap(const Program& program, SegmentInputs inputs, Assumptions& assume)
      : program_(&program), inputs_(std::move(inputs)), assume_(&assume) {}

  SegmentInputs& inputs() { return inputs_; }
  const SegmentInputs& inputs() const { return inputs_; }

  HeapId objectOf(ValueId id);
  void define(ValueId id, HeapId object);

  // `id` is the first value to name the new object.
  HeapId make(ValueId id, Value value);
  HeapId makeTuple(ValueId id, std::vector<HeapId> items);
  HeapId member(ValueId id, HeapId owner, uint32_t slot);

  Value valueOf(HeapId object);
  /// Python's `is`.
  Expr areSame(HeapId a, HeapId b);
  /// Whether it is, or is a list with, a defined tensor. In a plan, `None` is an undefined one.
  bool isDefined(HeapId gradient);

  /// Whether it was there before the plan, and is no literal.
  bool isReference(HeapId object) const {
    return objects_[object].isOutside && !objects_[object].value;
  }
  /// Whether it stands for a value that the program never uses, as a branch gives after a `break`.
  bool isUninitialised(HeapId object) const;
  /// Whether appends to the list wait until the plan has run.
  bool defersAppends(HeapId list) const;
  // Of such a list. They look at no other item.
  Expr lengthOf(HeapId list);
  HeapId itemOf(ValueId id, HeapId list, ValueId index);

  void append(HeapId list, HeapId item);
  /// Refuses unless the plan made the list.
  void replaceItems(HeapId list, Value::List items);

  /// Starts a collection, whose items follow what has been appended to `list` so far.
  uint32_t addCollection(HeapId list);
  /// How many items it has at this point of the program.
  Expr& countOf(uint32_t collection) { return counts_[collection]; }
  /// Returns the item's number.
  size_t collect(CollectedItem item);
  bool areSameList(HeapId a, HeapId b);

  /// Objects that are made from now on have this id or a higher one.
  HeapId nextObject() const { return objects_.size(); }
  /// Whether an object before `end` is `tensor`, or a list with it.
  bool holdsBefore(HeapId end, const Tensor& tensor) const;

  /// How far definitions and changes to lists have got.
  struct Mark {
    size_t definitions = 0;
    size_t changes = 0;
    size_t appends = 0;
    size_t items = 0;
  };

  Mark mark() const {
    return {defined_.size(), changes_.size(), appends_.size(), collected_.size()};
  }
  /// Afterwards, nothing may be lowered.
  void rollBack(const Mark& mark);

  /// For a plan that ends at `position`.
  LiveOuts liveOutsAt(size_t position);

 private:
  class Packer;

  struct HeapObject {
    ValueId id = 0;
    bool isOutside = false;
    std::optional<SourceId> source;            ///< Of an outside object, once something needs it.
    std::optional<Value> value;                ///< A literal's, or what the plan made.
    std::optional<std::vector<HeapId>> tuple;  ///< That the plan made.
  };

  struct Append {
    HeapId list = 0;
    uint32_t item = 0;  ///< A `HeapId`, or a collection.
    bool isCollection = false;
  };

  HeapId add(HeapObject object);
  HeapId referenceTo(ValueId id, SourceId source);
  SourceId sourceOf(HeapId object);
  /// What waits to be appended, also by way of another object that is the same list. It
  /// refuses a collection.
  std::vector<HeapId> appendedTo(HeapId list);

  const Program* program_;
  SegmentInputs inputs_;
  Assumptions* assume_;

  std::vector<HeapObject> objects_;
  std::unordered_map<ValueId, HeapId> named_;
  std::unordered_map<SourceId, HeapId> references_;
  /// By list and index. A tensor that is bound twice overlaps itself, and so cannot be written.
  std::map<std::pair<HeapId, HeapId>, HeapId> items_;
  std::vector<ValueId> defined_;
  std::vector<std::pair<HeapId, Value>> changes_;  ///< The contents before each.
  std::vector<Append> appends_;                    ///< Those that wait.
  Exprs counts_;                                   ///< By collection.
  std::vector<CollectedItem> collected_;
};

}  // namespace fusewire
