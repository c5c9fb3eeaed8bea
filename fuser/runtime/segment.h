#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <mutex>

#include "fuser/planning/history.h"
#include "fuser/runtime/aten_runner.h"
#include "fuser/runtime/input_reader.h"
#include "fuser/runtime/plan_runner.h"

namespace fusewire {

/// A plan, with what finds its inputs and what runs its refused instructions.
struct Route {
  Plan plan;
  const Reads* reads = nullptr;      ///< Equal ones are one object.
  std::vector<ValueId> frameInputs;  ///< What they take from the frame.
  const AtenRunner* refused = nullptr;
};

/// The plans that start at one instruction of a group. Finding one takes no lock.
class Segment {
 public:
  Segment(const Subgraph& subgraph, size_t begin, const Options& options, AtenRunners& atenRunners);

  /// The route for the call that `inputs` has started on. It is made if there is none yet. `inputs`
  /// has then performed its reads and `runner` has accepted it, unless it compiles nothing.
  const Route& routeFor(InputReader& inputs, PlanRunner& runner);

  /// The routes so far, oldest first.
  std::span<const std::unique_ptr<const Route>> routes() const {
    return {routes_.data(), routeCount_.load(std::memory_order_acquire)};
  }

  /// No call takes a plan with bets from now on.
  void loseBet();

  /// Runs all instructions from here on.
  const AtenRunner& restInAten();

 private:
  /// Calls that would need more run in ATen. Only arguments that keep changing the code's
  /// structure get this far, since sizes and strides become symbols long before.
  static constexpr size_t kMaxRoutes = 128;

  /// A history serves the calls that have the signature of its first plan.
  struct Lineage {
    const Route* first = nullptr;
    History history;
  };

  const Route* findRoute(InputReader& inputs, PlanRunner& runner) const;
  const Route& addRoute(InputReader& inputs, PlanRunner& runner);
  Lineage& lineageOf(InputReader& inputs);
  std::unique_ptr<const Route> routeOf(Plan plan, const Reads& reads);

  const Subgraph* subgraph_;
  size_t begin_;
  const Options* options_;
  AtenRunners* atenRunners_;
  bool startsStatic_;

  std::array<std::unique_ptr<const Route>, kMaxRoutes> routes_;
  std::atomic<size_t> routeCount_ = 0;
  std::atomic<bool> hasLostBet_ = false;
  std::atomic<const AtenRunner*> restInAten_ = nullptr;

  std::mutex planning_;
  std::deque<Reads> reads_;
  Choices choices_;
  std::vector<Lineage> lineages_;
  std::unique_ptr<const Route> lastResort_;
};

}  // namespace fusewire
