#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <span>

#include "fuser/planning/plan.h"
#include "fuser/planning/speculation_credit.h"
#include "fuser/specialize/call_snapshot.h"
#include "fuser/specialize/shape_profile.h"
#include "tensorexpr/support/mutex.h"

namespace fusewire {

/// A plan, with what finds its inputs.
struct CacheEntry {
  size_t position = 0;  ///< Among the entries.
  Plan plan;
  const GuardSources* sources = nullptr;  ///< Equal ones are one object.
  std::vector<ValueId> frameInputs;       ///< What they take from the frame.
  /// Set if planning failed, so that the plan leaves everything to ATen.
  std::optional<std::string> failure;
};

/// The plans that start at one instruction of a program. Many threads may use and add to them.
class PlanCache : public std::enable_shared_from_this<PlanCache> {
 public:
  /// Only arguments that keep changing the code's structure get this far, since sizes and strides
  /// become symbols long before.
  static constexpr size_t kMax = 128;

  PlanCache(std::shared_ptr<const Program> program, size_t begin, Options options,
            std::shared_ptr<OperandVariety> operands);

  /// So far, oldest first. It takes no lock.
  std::span<const std::unique_ptr<const CacheEntry>> all() const {
    return {entries_.data(), count_.load(std::memory_order_acquire)};
  }

  /// No call finds it from now on.
  void retire(const CacheEntry& entry) { isRetired_[entry.position] = true; }

  /// The first that `serves`. The oldest plans are the most specialised, and so the fastest.
  const CacheEntry* find(const auto& serves) const {
    for (const std::unique_ptr<const CacheEntry>& entry : all()) {
      if (isRetired_[entry->position].load(std::memory_order_relaxed)) {
        continue;
      }
      if (!entry->failure && !(entry->plan.speculates && speculation_.isPaused()) &&
          serves(*entry)) {
        return entry.get();
      }
    }
    return nullptr;
  }

  /// The same among those whose planning failed.
  const CacheEntry* findFailed(const auto& serves) const {
    for (const std::unique_ptr<const CacheEntry>& entry : all()) {
      if (entry->failure && serves(*entry)) {
        return entry.get();
      }
    }
    return nullptr;
  }

  /// Counts a call that no entry serves. Returns whether it should do without one, since calls keep
  /// needing new plans.
  bool skipsCall() { return callsToSkip_.fetch_sub(1, std::memory_order_relaxed) > 0; }

  /// Makes an entry for `call`, unless one serves it, there is no room, or the process is exiting.
  /// A failure is an entry too, which is kept once however often it recurs.
  void add(const CallSnapshot& call);
  /// The same, in the background. It does nothing while `isAdding`, and never waits.
  void addLater(CallSnapshot call);
  bool isAdding() const { return isAdding_; }

  /// While it pauses, no plan that speculates is found or made.
  SpeculationCredit& speculation() { return speculation_; }

 private:
  /// A history serves the calls that have the signature of its first plan.
  struct SpecializationFamily {
    const CacheEntry* first = nullptr;
    ShapeProfile shapeProfile;
  };

  SpecializationFamily& familyOf(SnapshotReader& call);
  CacheEntry plan(SnapshotReader& call, ShapeProfile& shapeProfile) const;
  const CacheEntry& publish(CacheEntry entry, const GuardSources& sources);

  std::shared_ptr<const Program> program_;
  size_t begin_;
  Options options_;

  std::array<std::unique_ptr<const CacheEntry>, kMax> entries_;
  std::array<std::atomic<bool>, kMax> isRetired_{};
  std::atomic<size_t> count_ = 0;
  std::atomic<int64_t> callsToSkip_ = 0;
  SpeculationCredit speculation_;
  std::atomic<bool> isAdding_ = false;

  Mutex planning_;
  std::deque<GuardSources> sources_;
  BranchProfile branchProfile_;
  std::vector<SpecializationFamily> families_;
};

}  // namespace fusewire
