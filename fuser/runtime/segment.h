#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "fuser/planning/plan_cache.h"
#include "fuser/runtime/executors/plan_runner.h"
#include "fuser/runtime/fallback/fallback.h"
#include "fuser/runtime/inputs/input_reader.h"

namespace fusewire {

/// What a call does from one instruction of a group on. Finding an entry takes no lock.
class Segment {
 public:
  /// An entry, or else why ATen must run the rest of this call.
  struct Lookup {
    const CacheEntry* entry = nullptr;
    const char* reason = nullptr;
  };

  Segment(const Module& module, size_t begin, const Options& options,
          std::shared_ptr<OperandVariety> operands);

  /// For the call that `inputs` has started on. An entry is made if there is none yet. With an
  /// entry, `inputs` has evaluated its sources and `runner` has accepted it.
  Lookup entryFor(InputReader& inputs, PlanRunner& runner);

  PlanCache& cache() { return *cache_; }

  /// Runs the instructions that `entry` refuses.
  const RangeRunner& refusedBy(const CacheEntry& entry);
  /// Runs all instructions from here on.
  const RangeRunner& restInAten();
  /// Runs the instructions from here on that are in no group.
  const RangeRunner& outside();

 private:
  using RunnerMemo = std::atomic<const RangeRunner*>;

  /// Counts a call that `failed` would serve.
  bool isDueForRetry(const CacheEntry& failed);
  // These return why they have added no entry, or null.
  const char* tryToAddEntry(const InputReader& inputs);
  const char* addEntry(const InputReader& inputs, bool waits);
  void reportFailureOf(const CacheEntry& entry);
  const RangeRunner& runnerFor(Program::Range range, RunnerMemo& memo);

  const Module* module_;
  size_t begin_;
  const Options* options_;
  std::shared_ptr<PlanCache> cache_;

  RunnerMemo restInAten_ = nullptr;
  RunnerMemo outside_ = nullptr;
  // By entry:
  std::array<RunnerMemo, PlanCache::kMax> refused_{};
  std::array<std::atomic<bool>, PlanCache::kMax> hasReportedFailure_{};
  std::array<std::atomic<uint64_t>, PlanCache::kMax> callsSinceFailure_{};
  std::atomic<bool> hasOverflowed_ = false;
};

}  // namespace fusewire
