#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "fuser/frontend/torchscript/aten_runner.h"
#include "fuser/planning/plan_cache.h"
#include "fuser/runtime/executors/plan_runner.h"
#include "fuser/runtime/inputs/input_reader.h"

namespace fusewire {

/// What a call does from one instruction of a group on. Finding a route takes no lock.
class Segment {
 public:
  /// A route, or else why ATen must run the rest of this call.
  struct Lookup {
    const Route* route = nullptr;
    const char* obstacle = nullptr;
  };

  Segment(const Subgraph& subgraph, size_t begin, const Options& options, AtenRunners& atenRunners,
          std::shared_ptr<OperandVariety> operands);

  /// For the call that `inputs` has started on. A route is made if there is none yet. With a route,
  /// `inputs` has performed its reads and `runner` has accepted it.
  Lookup routeFor(InputReader& inputs, PlanRunner& runner);

  Routes& routes() { return *routes_; }

  /// Runs the instructions that `route` refuses.
  const AtenRunner& refusedBy(const Route& route);
  /// Runs all instructions from here on.
  const AtenRunner& restInAten();

 private:
  using RunnerMemo = std::atomic<const AtenRunner*>;

  /// Counts a call that `failed` would serve.
  bool isDueForRetry(const Route& failed);
  // These return why they have added no route, or null.
  const char* tryToAddRoute(const InputReader& inputs);
  const char* addRoute(const InputReader& inputs, bool waits);
  void reportFailureOf(const Route& route);
  const AtenRunner& runnerFor(Program::Range range, RunnerMemo& memo);

  const Subgraph* subgraph_;
  size_t begin_;
  const Options* options_;
  AtenRunners* atenRunners_;
  std::shared_ptr<Routes> routes_;

  RunnerMemo restInAten_ = nullptr;
  // By route:
  std::array<RunnerMemo, Routes::kMax> refused_{};
  std::array<std::atomic<bool>, Routes::kMax> hasReportedFailure_{};
  std::array<std::atomic<uint64_t>, Routes::kMax> callsSinceFailure_{};
  std::atomic<bool> hasOverflowed_ = false;
};

}  // namespace fusewire
