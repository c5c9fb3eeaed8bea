#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "fuser/specialize/operand_variety.h"

namespace fusewire {

/// A hash of a sequence of choices.
inline uint64_t followedBy(uint64_t choices, uint64_t next) {
  constexpr uint64_t kLargePrime = 1'099'511'628'211;
  return choices * kLargePrime + next + 1;
}

/// What has set apart the plans that start at one instruction, other than sizes and strides.
///
/// Each branch that goes both ways doubles the paths, and each length of a list of tensors takes a
/// plan. Where that gets out of hand, plans end early, so that their number grows by sums and not
/// by products, and what follows is compiled once.
class BranchProfile {
 public:
  explicit BranchProfile(std::shared_ptr<OperandVariety> operands)
      : operands_(std::move(operands)) {}

  OperandVariety& operands() const { return *operands_; }

  /// The branch at `position` went on to `next` in a new plan.
  void noteBranch(size_t position, size_t next) { branches_[position].insert(next); }
  /// `path` stands for the ways that all its branches went.
  void notePath(uint64_t path) { paths_.insert(path); }
  /// Plans end before the instruction at `position` from now on.
  void noteEnd(size_t position) { ends_.insert(position); }
  void forbidSpeculation() { forbidsSpeculation_ = true; }
  void pauseSpeculation(bool pauses) { pausesSpeculation_ = pauses; }

  bool allowsSpeculation() const { return !forbidsSpeculation_ && !pausesSpeculation_; }
  bool endsAt(size_t position) const { return ends_.contains(position); }
  /// Whether a new plan should start at this branch.
  bool multipliesPaths(size_t position) const {
    const auto taken = branches_.find(position);
    return paths_.size() >= kMaxPaths && taken != branches_.end() && taken->second.size() > 1;
  }

 private:
  static constexpr size_t kMaxPaths = 8;

  std::shared_ptr<OperandVariety> operands_;
  std::unordered_map<size_t, std::unordered_set<size_t>> branches_;
  std::unordered_set<uint64_t> paths_;
  std::unordered_set<size_t> ends_;
  bool forbidsSpeculation_ = false;
  bool pausesSpeculation_ = false;
};

}  // namespace fusewire
