#pragma once

// What the host does between the stages of a plan: it reads values, calls operators, and repeats
// stages.
//
// A *late symbol* gets its value from one of these controls, while the plan runs. Within a loop it
// may be a kernel's argument or part of an offset, but no size or stride.

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tensorexpr/ir/expr.h"

namespace fusewire {

/// `symbol` becomes the one element of a stage.
struct ValueRead {
  Buffer stage;
  Expr symbol;
};

/// A number that a loop carries from turn to turn.
struct CarriedNumber {
  Expr symbol;
  Expr initial;
  Expr next;
};

/// The stages up to the matching `LoopEnd` run at least once.
struct LoopStart {
  std::vector<CarriedNumber> numbers;
};

/// Before each further turn, the stage `current`, which precedes the loop, takes the contents of
/// the stage `next`. The two have one layout.
struct CarriedTensor {
  std::string current;
  std::string next;
  Expr bytes;
};

/// After each turn, the stage `part` is copied into `whole`, which may be an earlier stage.
struct StackedTensor {
  std::string part;
  Buffer whole;
  Expr elements;  ///< Of the whole.
  Expr byteOffset;
  Expr bytes;
};

/// Afterwards, the loop's stages and symbols have the values of its last turn.
struct LoopEnd {
  Expr goesOn;
  std::vector<CarriedTensor> tensors;
  std::vector<StackedTensor> stacks;
};

/// One of the plan's items goes to its list. No later turn reuses the item's memory.
struct Collect {
  size_t item = 0;
};

struct CalledOperator;

/// See tensorexpr/lowering/host_call.h. The stages that it takes count as the plan's outputs.
struct HostCall {
  std::shared_ptr<const CalledOperator> called;
  std::vector<std::string> results;  ///< Buffers of no stage.
  bool hasEffects = false;
  std::optional<size_t> origin;  ///< As a stage's.
};

struct Control {
  size_t position = 0;  ///< So many stages, or steps, come before it.
  std::variant<ValueRead, LoopStart, LoopEnd, Collect, HostCall> kind;

  /// Null for another kind.
  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&kind);
  }
};

/// In the order in which a first turn meets them.
using Controls = std::vector<Control>;

Expr lateSymbol(size_t number, DType dtype, Interval bounds);
bool isLateSymbol(const Expr& node);
/// Whether it contains a late symbol.
bool isLate(const Expr& value);

/// Those that `control` gives values.
Exprs symbolsOf(const Control& control);
/// The stages whose memory it uses, but for collected ones.
std::vector<std::string> stagesOf(const Control& control);

/// A loop, by the positions of its two ends among the controls.
struct LoopSpan {
  size_t start = 0;
  size_t end = 0;
};

/// Each comes before the loops around it.
std::vector<LoopSpan> loopsOf(const Controls& controls);

}  // namespace fusewire
