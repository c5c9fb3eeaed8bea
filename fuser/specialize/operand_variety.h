#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <unordered_set>

#include "tensorexpr/support/mutex.h"

namespace fusewire {

/// The kinds of operands that each operator or loop of a program has been compiled for, where each
/// takes a plan: a list's length and which of its items are empty, an index into a list, or a count
/// of iterations. All plans of a group share it, so that one finds out for all the rest.
class OperandVariety {
 public:
  /// `kind` stands for what the instruction at `position` was given in a new plan, which has code
  /// for as many `items`.
  void note(size_t position, uint64_t kind, size_t items);

  /// Whether ATen should run this instruction.
  bool keepsChanging(size_t position) const;

  /// The host call at `position` gave other results than its plan foresaw.
  void noteMisforeseen(size_t position);
  bool wasMisforeseen(size_t position) const;

 private:
  struct Seen {
    std::unordered_set<uint64_t> kinds;
    size_t items = 0;
  };

  mutable Mutex mutex_;
  std::unordered_map<size_t, Seen> seen_;
  std::unordered_set<size_t> misforeseen_;
};

}  // namespace fusewire
