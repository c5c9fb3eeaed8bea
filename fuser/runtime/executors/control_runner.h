#pragma once

#include "fuser/runtime/executors/host_caller.h"
#include "fuser/runtime/executors/sequential_executor.h"
#include "fuser/runtime/outputs/result_maker.h"

namespace fusewire {

/// Runs the steps and the controls of one call of a plan. Each turn of a loop binds its steps anew,
/// or replays their graph.
struct ControlRunner {
  const Plan* plan;
  HostValues* host;
  PlanMemory* memory;
  StepBinder* binder;
  SequentialExecutor* executor;
  ResultMaker* resultMaker;
  HostCaller* hostCaller;

  /// Returns false as soon as a check or an assumption fails.
  bool run() const { return runUpTo(0, plan->controls.size()); }

 private:
  /// From the steps before the control `first` to those before the control `end`.
  bool runUpTo(size_t first, size_t end) const;
  bool runStepsBefore(size_t control) const;
  bool runOneByOne(size_t begin, size_t end) const;
  bool runLoop(size_t control) const;
  bool runTurn(size_t control) const;
  bool runLaterTurns(size_t control) const;
};

}  // namespace fusewire
