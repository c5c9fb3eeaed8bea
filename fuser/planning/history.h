#pragma once

#include <optional>
#include <vector>

#include "fuser/planning/description.h"

namespace fusewire {

/// The calls of one signature that needed a new plan, and so how general the next plan should be.
///
/// The first plan takes sizes as constants. The first change makes the changed sizes symbols, and
/// the next makes all of them symbols.
class History {
 public:
  explicit History(bool startsStatic) : sizeChanges_(startsStatic ? 0 : kChangesBeforeAllVary) {}

  /// Once for each new plan.
  void observe(const Description& call);

  /// Whether the number at `position` was `value` whenever this was asked.
  bool isSteady(size_t position, int64_t value);

  bool someSizesVary() const { return sizeChanges_ > 0; }
  bool allSizesVary() const { return sizeChanges_ >= kChangesBeforeAllVary; }
  /// So many plans were needed that the next should serve any strides.
  bool allStridesVary() const { return plans_ > kPlansBeforeStridesVary; }

 private:
  static constexpr int kChangesBeforeAllVary = 2;
  static constexpr int kPlansBeforeStridesVary = 12;

  struct Number {
    std::optional<int64_t> first;
    bool varies = false;
  };

  std::vector<Number> numbers_;
  int sizeChanges_;
  int plans_ = 0;
};

}  // namespace fusewire
