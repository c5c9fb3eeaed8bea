#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <unordered_set>

namespace fusewire {

/// What has set apart the plans that start at one instruction, other than sizes and strides.
///
/// Each branch that goes both ways doubles the paths, and each length of a list of tensors takes a
/// plan. Where that gets out of hand, plans end early, so that their number grows by sums and not
/// by products, and what follows is compiled once.
class Choices {
 public:
  /// `choice` stands for the way that the instruction at `position` went in a new plan.
  void note(size_t position, uint64_t choice) { choices_[position].insert(choice); }
  /// `path` stands for the ways that all its branches went.
  void notePath(uint64_t path) { paths_.insert(path); }
  void noteLostBet() { hasLostBet_ = true; }

  bool hasLostBet() const { return hasLostBet_; }
  /// Whether ATen should run this operator.
  bool keepsChanging(size_t position) const { return countAt(position) >= kMaxChoices; }
  /// Whether a new plan should start at this branch.
  bool multipliesPaths(size_t position) const {
    return paths_.size() >= kMaxPaths && countAt(position) > 1;
  }

 private:
  static constexpr size_t kMaxChoices = 12;
  static constexpr size_t kMaxPaths = 8;

  size_t countAt(size_t position) const {
    const auto found = choices_.find(position);
    return found == choices_.end() ? 0 : found->second.size();
  }

  std::unordered_map<size_t, std::unordered_set<uint64_t>> choices_;
  std::unordered_set<uint64_t> paths_;
  bool hasLostBet_ = false;
};

}  // namespace fusewire
