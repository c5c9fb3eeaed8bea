#pragma once

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "fuser/specialize/branch_profile.h"
#include "fuser/specialize/input_metadata.h"

namespace fusewire {

/// 0, 1 or more. Each takes a plan of its own.
inline uint64_t sizeClassOf(int64_t size) {
  return std::clamp<int64_t>(size, 0, 2);
}

/// The calls of one signature that needed a new plan, and so how general the next plan should be.
///
/// The first plan takes sizes as constants. The first change makes the changed sizes symbols, and
/// the next makes all of them symbols.
///
/// A short axis, such as a point's coordinates or a pixel's colours, is worth far more as a
/// constant and seldom changes. So a plan with all sizes as symbols gets a twin that keeps such
/// axes.
///
/// No plan serves sizes of 0, 1 and more alike, so inputs that change among those independently
/// would need exponentially many. Such calls are *erratic*. They get one more plan, for any
/// strides, and further ones only at ever longer intervals.
class ShapeProfile {
 public:
  ShapeProfile(bool startsStatic, BranchProfile& branchProfile)
      : branchProfile_(&branchProfile), sizeChanges_(startsStatic ? 0 : kChangesBeforeAllVary) {}

  /// Before each new plan. For the first, `call` need not describe anything.
  void observe(const InputMetadata& call);

  /// After each new plan, with all that it has read. Returns how many of the calls that find no
  /// plan should run in ATen before the next is made.
  int64_t conclude(const InputMetadata& call);

  /// Whether the call's number at `position` had this value whenever this was asked.
  bool isSteady(const InputMetadata& call, size_t position);

  /// Asked for a short axis that would become a symbol: whether it stays a constant in this plan.
  bool keepsShortAxis() { return hasKeptShortAxis_ = mayKeepShortAxes_; }
  /// Whether the last plan kept any. If so, none is kept until the next `observe`.
  bool stopKeepingShortAxes();

  /// The branches that the calls of all signatures took.
  BranchProfile& branchProfile() const { return *branchProfile_; }

  bool someSizesVary() const { return sizeChanges_ > 0; }
  bool allSizesVary() const { return sizeChanges_ >= kChangesBeforeAllVary; }
  /// So many plans were needed that the next should serve any strides.
  bool allStridesVary() const { return plans_ > kPlansBeforeStridesVary || erraticPlans_ > 0; }

 private:
  static constexpr int kChangesBeforeAllVary = 2;
  static constexpr int kPlansBeforeStridesVary = 12;

  struct Number {
    std::optional<int64_t> first;
    bool varies = false;
  };

  /// The classes that a size, an integer or a layout had, from plan to plan.
  struct Course {
    std::optional<uint64_t> first;
    bool changes = false;
    uint64_t hash = 0;
  };

  void noteClass(const InputMetadata& call, size_t position, uint64_t value);
  bool isErratic() const;

  BranchProfile* branchProfile_;
  /// By input and place within it, since positions differ between plans that take other branches.
  std::unordered_map<uint64_t, Number> numbers_;
  std::unordered_map<uint64_t, Course> courses_;  ///< Likewise.
  int sizeChanges_;
  int plans_ = 0;
  int erraticPlans_ = 0;
  bool mayKeepShortAxes_ = true;
  bool hasKeptShortAxis_ = false;
};

}  // namespace fusewire
