#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "fuser/specialize/output_spec.h"
#include "fuser/specialize/segment_inputs.h"

namespace fusewire {

using CellId = uint32_t;

/// A `Handover`, with the values that the plan must make for it.
struct Leftovers {
  Handover handover;
  std::vector<ValueId> resultIds;
  Value::List results;
};

/// The objects that a program's values name while it is lowered. Several values may name one cell,
/// and then all see a change to the list that it holds.
///
/// A cell from outside the plan is only a reference until an operator needs its contents, so
/// anything can pass through. Appends to such a list wait until the plan has run. No method changes
/// a list before it refuses.
class Cells {
 public:
  Cells(const Program& program, SegmentInputs inputs, Assumptions& assume)
      : program_(&program), inputs_(std::move(inputs)), assume_(&assume) {}

  SegmentInputs& inputs() { return inputs_; }
  const SegmentInputs& inputs() const { return inputs_; }

  CellId cellOf(ValueId id);
  void define(ValueId id, CellId cell);

  // `id` is the first value to name the new cell.
  CellId make(ValueId id, Value value);
  CellId makeTuple(ValueId id, std::vector<CellId> items);
  CellId member(ValueId id, CellId owner, uint32_t slot);

  Value valueOf(CellId cell);
  /// Python's `is`.
  Expr areSame(CellId a, CellId b);
  /// Whether it is, or is a list with, a defined tensor. In a plan, `None` is an undefined one.
  bool isDefined(CellId gradient);

  /// Whether it was there before the plan, and is no literal.
  bool isReference(CellId cell) const { return cells_[cell].isOutside && !cells_[cell].value; }
  // Of a list that is a reference. They look at no other item.
  Expr lengthOf(CellId list);
  CellId itemOf(ValueId id, CellId list, ValueId index);

  void append(CellId list, CellId item);
  /// Refuses unless the plan made the list.
  void replaceItems(CellId list, Value::List items);

  /// How far definitions and changes to lists have got.
  struct Mark {
    size_t definitions = 0;
    size_t changes = 0;
    size_t appends = 0;
  };

  Mark mark() const { return {defined_.size(), changes_.size(), appends_.size()}; }
  /// Afterwards, nothing may be lowered.
  void rollBack(const Mark& mark);

  /// For a plan that ends at `position`.
  Leftovers leftoversAt(size_t position);

 private:
  class Packer;

  struct Cell {
    ValueId id = 0;
    bool isOutside = false;
    std::optional<ReadId> read;                ///< Of an outside cell, once something needs it.
    std::optional<Value> value;                ///< A literal's, or what the plan made.
    std::optional<std::vector<CellId>> tuple;  ///< That the plan made.
  };

  struct Append {
    CellId list = 0;
    CellId item = 0;
  };

  CellId add(Cell cell);
  CellId referenceTo(ValueId id, ReadId read);
  ReadId readOf(CellId cell);
  /// What waits to be appended, also by way of another cell that is the same list.
  std::vector<CellId> appendedTo(CellId list);

  const Program* program_;
  SegmentInputs inputs_;
  Assumptions* assume_;

  std::vector<Cell> cells_;
  std::unordered_map<ValueId, CellId> named_;
  std::unordered_map<ReadId, CellId> references_;
  /// By list and index. A tensor that is bound twice overlaps itself, and so cannot be written.
  std::map<std::pair<CellId, CellId>, CellId> items_;
  std::vector<ValueId> defined_;
  std::vector<std::pair<CellId, Value>> changes_;  ///< The contents before each.
  std::vector<Append> appends_;                    ///< To references.
};

}  // namespace fusewire
