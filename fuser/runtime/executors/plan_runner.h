#pragma once

#include <span>

#include "fuser/runtime/executors/host_caller.h"
#include "fuser/runtime/executors/sequential_executor.h"
#include "fuser/runtime/inputs/metadata_collector.h"
#include "fuser/runtime/outputs/result_maker.h"

namespace fusewire {

/// Runs the compiled part of plans: it finds their memory, binds their steps and has them executed.
/// It keeps its own memory from call to call.
class PlanRunner {
 public:
  /// After any but `Done`, nothing but preallocated outputs has been written, and no generator has
  /// advanced.
  enum class Outcome : uint8_t {
    Done,
    CheckFailed,
    /// The inputs cannot be written as planned, memory is short, or a library raised.
    CannotRun,
  };

  /// Whether `plan` serves the call, which is described at least as far as the plan looks.
  bool accepts(const Plan& plan, const MetadataCollector& call) {
    return host_.compute(plan, call.metadata());
  }

  /// Runs the plan that was last accepted. `timer` may be null.
  Outcome run(const Plan& plan, const MetadataCollector& call,
              const PreallocatedOutputs* preallocated, StepTimer* timer);

  /// The instructions whose results the last run did not foresee.
  const std::vector<size_t>& misforeseen() const { return misforeseen_; }

  /// The plan's results and then the values of its derivative, to be moved from.
  std::span<c10::IValue> results(const Plan& plan, const Program& program);

  /// What the plan's loops have appended to lists, to be moved from.
  Collections& collections() { return resultMaker_.collections(); }

  /// Lets go of all tensors.
  void clear();

 private:
  Outcome runSteps(const Plan& plan, HostCaller& hostCaller, StepTimer* timer);

  HostValues host_;
  PlanMemory memory_;
  StepBinder binder_;
  ResultMaker resultMaker_;
  std::vector<size_t> misforeseen_;
};

}  // namespace fusewire
