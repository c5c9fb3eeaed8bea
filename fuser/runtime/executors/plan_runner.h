#pragma once

#include <span>
#include <vector>

#include "fuser/library/array_view.h"
#include "fuser/planning/plan.h"
#include "fuser/runtime/executors/host_values.h"
#include "fuser/runtime/inputs/metadata_collector.h"
#include "fuser/runtime/memory/plan_memory.h"
#include "fuser/runtime/outputs/result_maker.h"

namespace fusewire {

/// Runs the compiled part of plans. It keeps its memory from call to call.
class PlanRunner {
 public:
  /// Whether `plan` serves the call, which is described at least as far as the plan looks.
  bool accepts(const Plan& plan, const MetadataCollector& call);

  /// Runs the plan that was last accepted. Returns false if a check failed, or if the inputs cannot
  /// be written as planned. Nothing but offered memory has then been written, and nothing drawn.
  bool run(const Plan& plan, const MetadataCollector& call,
           const PreallocatedOutputs* preallocated);

  /// The plan's results, to be moved from.
  std::span<c10::IValue> results(const Plan& plan, const Subgraph& subgraph);

  /// Lets go of all tensors.
  void clear();

 private:
  bool performSteps(const Plan& plan);
  bool perform(const Plan& plan, const PlannedStep& step);
  bool launch(const PlannedLaunch& planned);
  ArrayView viewOf(const PlannedOperand& operand) const;
  void callOneDnn(const Plan& plan, const PlannedCall& call);
  bool callAten(const Plan& plan, const PlannedCall& call);

  HostValues host_;
  PlanMemory memory_;
  ResultMaker resultMaker_;
  std::vector<void*> kernelBuffers_;
  std::vector<ArrayView> operands_;
};

}  // namespace fusewire
