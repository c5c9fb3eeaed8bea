#include "fuser/frontend/common/partition.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>
#include <utility>

namespace fusewire {
namespace {

using Role = Candidate::Role;

class Partitioner {
 public:
  Partitioner(std::span<const Candidate> candidates, int minWork)
      : candidates_(candidates), minWork_(minWork) {}

  std::vector<Stretch> run() && {
    for (size_t position = 0; position < candidates_.size(); ++position) {
      const Candidate& candidate = candidates_[position];
      if (candidate.role == Role::Step) {
        endPart(/*atStep=*/true);
        held_.push_back(position);
        continue;
      }
      if (candidate.role == Role::Unfusible && !canGoAhead(candidate)) {
        endPart(/*atStep=*/false);
      }
      add(position);
    }
    endPart(/*atStep=*/false);
    return std::move(stretches_);
  }

 private:
  bool canGoAhead(const Candidate& candidate) const {
    const auto isFromMember = [&](ValueId id) { return fromMembers_.contains(id); };
    return !hasEffects_ && !candidate.hasEffects &&
           std::ranges::none_of(candidate.inputs, isFromMember);
  }

  void add(size_t position) {
    const Candidate& candidate = candidates_[position];
    if (candidate.role == Role::Unfusible ||
        (candidate.role == Role::Free && canGoAhead(candidate))) {
      waiting_.push_back({position, /*isMember=*/false});
      return;
    }
    waiting_.push_back({position, /*isMember=*/true});
    fromMembers_.insert(candidate.outputs.begin(), candidate.outputs.end());
    hasEffects_ = hasEffects_ || candidate.hasEffects;
    work_ += candidate.role == Role::Composite ? minWork_ : candidate.role == Role::Work ? 1 : 0;
  }

  /// A free candidate joins the group, unless one that goes ahead needs it.
  void admitFreeCandidates() {
    std::unordered_set<ValueId> neededAhead;
    for (auto& [position, isMember] : std::views::reverse(waiting_)) {
      const Candidate& candidate = candidates_[position];
      const auto isNeededAhead = [&](ValueId id) { return neededAhead.contains(id); };
      isMember = isMember || (candidate.role == Role::Free &&
                              std::ranges::none_of(candidate.outputs, isNeededAhead));
      if (!isMember) {
        neededAhead.insert(candidate.inputs.begin(), candidate.inputs.end());
      }
    }
  }

  /// Nothing passes a step, so a candidate that goes ahead ends the group at the last one.
  void endPart(bool atStep) {
    admitFreeCandidates();
    if (!std::ranges::all_of(waiting_, &Waiting::isMember)) {
      endGroup();
    }
    heldWork_ += work_;
    const bool mayBeGroup = atStep || heldWork_ >= minWork_;
    Stretch ahead;
    for (const auto& [position, isMember] : waiting_) {
      (mayBeGroup && !isMember ? ahead.members : held_).push_back(position);
    }
    if (!ahead.members.empty()) {
      stretches_.push_back(std::move(ahead));
    }
    if (!atStep) {
      endGroup();
    }
    waiting_.clear();
    fromMembers_ = {};
    hasEffects_ = false;
    work_ = 0;
  }

  void endGroup() {
    if (!held_.empty()) {
      stretches_.push_back({std::exchange(held_, {}), /*isGroup=*/heldWork_ >= minWork_});
    }
    heldWork_ = 0;
  }

  struct Waiting {
    size_t position = 0;
    bool isMember = false;
  };

  std::span<const Candidate> candidates_;
  int64_t minWork_;
  std::vector<Stretch> stretches_;

  // Of the group that is being collected, up to its last step:
  std::vector<size_t> held_;
  int64_t heldWork_ = 0;

  // Of its part after that:
  std::vector<Waiting> waiting_;
  std::unordered_set<ValueId> fromMembers_;
  bool hasEffects_ = false;
  int64_t work_ = 0;
};

}  // namespace

std::vector<Stretch> partition(std::span<const Candidate> candidates, int minWork) {
  return Partitioner(candidates, minWork).run();
}

}  // namespace fusewire
