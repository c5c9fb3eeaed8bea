#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "fuser/planning/plan.h"
#include "loopnest/schedule.h"

namespace fusewire {

/// Fills in a plan's memory, results and steps, and collects what its host must compute.
class PlanBuilder {
 public:
  PlanBuilder(Plan& plan, const std::vector<Tensor>& inputs);

  /// Adds the allocations and views that `value` needs.
  PlannedResult resultFor(const Value& value);

  /// Before the results. Adds the allocations and views that it takes and gives.
  void addHostCall(const HostCall& call);

  /// After the results. `values` has one for each slot.
  void addDerivative(Derivative derivative, const Value::List& values);

  /// The buffers that kernels must fill for the results so far.
  const std::unordered_set<std::string>& outputBuffers() const { return outputBuffers_; }

  /// For a stage whose buffer is a part of an input.
  void addWrite(const Stage& stage, const InputWrite& write);

  /// Gives the allocations of `outputs` the strides that their stages have.
  void adoptStrides(const std::vector<Stage>& stages, const BufferNames& outputs);

  /// After all results and writes. Adds the temporaries and the steps, with their kernels compiled.
  void compileSteps(const Schedule& schedule, std::vector<Provenance> provenances,
                    const Options& options);

  /// After the steps. Returns those of `conditions` that can be tested before any step runs.
  Exprs addControls(const Controls& controls, const Exprs& conditions);

  /// By `HostSlot`.
  const Exprs& hostValues() const { return hostValues_; }

 private:
  HostSlot onHost(const Expr& value);
  HostSlot onHost(const Exprs& values);
  PlannedLayout onHost(const Layout& layout);

  MemoryId addMemory(const Buffer& buffer, const Expr& elements);
  MemoryId memoryOf(const Storage& storage);
  uint32_t viewFor(const Tensor& tensor);
  void addTemporaries(const Schedule& schedule);
  void addKeptCopy(const KeptCopy& copy, std::shared_ptr<const SharedKernel> kernel,
                   const Options& options);
  void addReplayableRuns(const Controls& controls);
  /// Whether it is a part of an input, after a write to which the call cannot start over.
  bool isLastingWrite(MemoryId memory) const;
  PlannedOperand plannedOperand(const StridedView& view);
  PlannedCall plannedCall(const CallStep& step);
  PlannedLaunch::Variant plannedVariant(const KernelStep::Variant& variant, Device device,
                                        const Options& options);

  Plan* plan_;
  Exprs hostValues_;
  std::unordered_map<std::string, MemoryId> memoryIds_;
  // By `MemoryId`.
  Exprs elements_;
  std::vector<DType> dtypes_;
  std::unordered_set<std::string> outputBuffers_;
  std::unordered_set<std::string> constantBuffers_;
  std::unordered_set<std::string> silentlyWritten_;
  std::unordered_set<std::string> hostCallResults_;
  std::unordered_map<std::string, std::shared_ptr<OperatorSlot>> operatorSlots_;
  Exprs inputBytes_;
  std::vector<std::pair<Buffer, Expr>> writtenBuffers_;  ///< With their elements.
  std::vector<Tensor> views_;
};

}  // namespace fusewire
