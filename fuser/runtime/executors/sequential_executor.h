#pragma once

#include <c10/util/FunctionRef.h>

#include <span>

#include "fuser/explain/stopwatch.h"
#include "fuser/runtime/executors/bound_steps.h"

namespace fusewire {

/// Runs the bound steps of one call, one after another, from the calling thread.
class SequentialExecutor {
 public:
  /// `timer` may be null.
  SequentialExecutor(const Plan& plan, const HostValues& host, PlanMemory& memory, StepTimer* timer)
      : plan_(&plan), host_(&host), memory_(&memory), timer_(timer) {}

  /// Returns false as soon as a kernel's check fails.
  bool run(std::span<const BoundStep> steps);

  /// Calls `work`, and returns its result. One team of threads serves the steps that it runs, which
  /// must all be kernels on the CPU.
  bool withTeam(c10::function_ref<bool()> work);

  /// For steps that have run in another way.
  void noteFinished(std::span<const PlannedStep> steps);

  // Of the steps that have finished:
  bool hasWrittenInput() const { return hasWrittenInput_; }
  bool hasCalledRng() const { return hasCalledRng_; }

 private:
  bool runStep(const BoundStep& step, ParallelFor parallelFor);
  static bool launch(BoundLaunch bound, ParallelFor parallelFor);
  void call(const BoundCall& bound);

  const Plan* plan_;
  const HostValues* host_;
  PlanMemory* memory_;
  StepTimer* timer_;
  ParallelFor onTeam_ = nullptr;  ///< Set within `withTeam`.
  bool hasWrittenInput_ = false;
  bool hasCalledRng_ = false;
};

}  // namespace fusewire
