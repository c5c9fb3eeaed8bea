#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "fuser/planning/history.h"
#include "fuser/runtime/aten_runner.h"
#include "fuser/runtime/plan_runner.h"

namespace fusewire {

/// A plan, with what runs its refused instructions.
struct Route {
  Plan plan;
  std::optional<AtenRunner> refused;
};

/// The plans that start at one instruction of a group. Finding one takes no lock.
class Segment {
 public:
  Segment(const Subgraph& subgraph, size_t begin, const Options& options);

  /// Of all instructions from `begin` on.
  const std::vector<ValueId>& inputs() const { return inputs_; }

  /// The route for this call, which `runner` has then accepted. It is made if there is none yet.
  /// `call` has been restarted.
  const Route& routeFor(const Frame& frame, Describer& call, PlanRunner& runner);

  /// The routes so far, oldest first.
  std::span<const std::unique_ptr<const Route>> routes() const {
    return {routes_.data(), routeCount_.load(std::memory_order_acquire)};
  }

 private:
  /// Calls that would need more run in ATen. Only arguments that keep changing the code's
  /// structure get this far, since sizes and strides become symbols long before.
  static constexpr size_t kMaxRoutes = 128;

  void describe(const Frame& frame, size_t inputCount, Describer& call) const;
  const Route* findRoute(const Frame& frame, Describer& call, PlanRunner& runner) const;
  const Route& addRoute(const Describer& call, PlanRunner& runner);
  History& historyOf(const Signature& signature);
  std::unique_ptr<const Route> routeOf(Plan plan) const;

  const Subgraph* subgraph_;
  size_t begin_;
  const Options* options_;
  bool startsStatic_;
  std::vector<ValueId> inputs_;

  std::array<std::unique_ptr<const Route>, kMaxRoutes> routes_;
  std::atomic<size_t> routeCount_ = 0;

  std::mutex planning_;
  std::vector<std::pair<Signature, History>> histories_;
  std::unique_ptr<const Route> lastResort_;
};

}  // namespace fusewire
