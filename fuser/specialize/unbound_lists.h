#pragma once

#include <optional>
#include <unordered_map>

#include "fuser/program/autodiff/tape.h"
#include "fuser/program/program.h"

namespace fusewire {

/// Whether the instruction at `position` is an `unbind` whose list serves only to give a loop its
/// items, and its length.
bool unbindsForLoop(const Program& program, size_t position);

/// The lists of such instructions. A plan never makes them: it selects each item from the tensor,
/// at any index and for any length. So it must not end while one is still needed.
class UnboundLists {
 public:
  struct List {
    Tensor whole;
    int64_t dim = 0;
    size_t position = 0;  ///< Of the `unbind`.
  };

  explicit UnboundLists(const Program& program) : program_(&program) {}

  void add(ValueId id, const List& list) { lists_.insert_or_assign(id, list); }
  /// Null for any other list.
  const List* find(ValueId id) const;

  /// Before the first whose list is still needed at `end`, if any.
  std::optional<Cut> neededCut(size_t end) const;

 private:
  const Program* program_;
  std::unordered_map<ValueId, List> lists_;
};

}  // namespace fusewire
