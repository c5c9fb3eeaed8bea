#pragma once

#include <chrono>
#include <unordered_map>
#include <variant>
#include <vector>

#include "fuser/planning/plan.h"

namespace fusewire {

/// Times pieces of one thread's work, which may nest. Each reading first waits for the thread's
/// streams, so a piece's time covers what it started on a GPU, and nothing from before it.
class Stopwatch {
 public:
  struct Mark {
    std::chrono::steady_clock::time_point time;
    double counted = 0;
  };

  explicit Stopwatch(std::vector<Device> gpus) : gpus_(std::move(gpus)) {}

  Mark mark() const;
  /// The seconds since `start`, without those of the pieces that have been counted meanwhile.
  double countSince(const Mark& start);

 private:
  std::vector<Device> gpus_;
  double counted_ = 0;
};

/// Times the steps of one run of a plan.
class StepTimer {
 public:
  using Timed = std::variant<const PlannedStep*, const PlannedHostCall*>;

  struct Tally {
    int64_t runs = 0;
    double seconds = 0;
    const SharedKernel* kernel = nullptr;  ///< The variant that ran last.
  };

  explicit StepTimer(Stopwatch& stopwatch) : stopwatch_(&stopwatch) {}

  void start() { start_ = stopwatch_->mark(); }
  void stop(Timed step, const SharedKernel* kernel);

  /// Null unless the step has run.
  const Tally* tallyOf(Timed step) const;

 private:
  Stopwatch* stopwatch_;
  Stopwatch::Mark start_;
  std::unordered_map<Timed, Tally> tallies_;
};

}  // namespace fusewire
