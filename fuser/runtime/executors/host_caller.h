#pragma once

#include <span>

#include "fuser/explain/stopwatch.h"
#include "fuser/runtime/outputs/result_maker.h"

namespace fusewire {

/// Makes the host calls of one call of a plan. See tensorexpr/lowering/host_call.h.
class HostCaller {
 public:
  /// `timer` may be null.
  HostCaller(const Plan& plan, const HostValues& host, PlanMemory& memory, ResultMaker& maker,
             std::span<const c10::IValue* const> objects, StepTimer* timer)
      : plan_(&plan),
        host_(&host),
        memory_(&memory),
        maker_(&maker),
        objects_(objects),
        timer_(timer) {}

  /// Returns false if an operator without effects gives other results than were foreseen. Those of
  /// one with effects are copied if only their layout differs, and otherwise this throws.
  bool run(const PlannedHostCall& call);

  /// Whether a call with effects has started, so that ATen cannot start the plan over.
  bool hadEffects() const { return hadEffects_; }
  /// The instructions of the calls whose results were not as foreseen.
  std::vector<size_t> takeMisforeseen() { return std::move(misforeseen_); }

 private:
  c10::IValue makeArgument(const PlannedResult& argument, const c10::TypePtr& type);
  bool isAsForeseen(const at::Tensor& given, const PlannedHostCall::Result& foreseen) const;
  at::Tensor conformed(const at::Tensor& given, const PlannedHostCall& call, MemoryId memory);
  const PlannedAllocation& allocationOf(MemoryId memory) const;

  const Plan* plan_;
  const HostValues* host_;
  PlanMemory* memory_;
  ResultMaker* maker_;
  std::span<const c10::IValue* const> objects_;
  StepTimer* timer_;
  torch::jit::Stack stack_;
  bool hadEffects_ = false;
  std::vector<size_t> misforeseen_;
};

}  // namespace fusewire
