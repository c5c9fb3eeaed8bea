#pragma once

#include <functional>
#include <span>
#include <vector>

#include "fuser/library/array_view.h"
#include "fuser/planning/plan.h"
#include "fuser/runtime/describer.h"
#include "fuser/runtime/graph_reader.h"

namespace fusewire {

/// Offers memory for the group's output at `position`. A kernel writes there if its strides are
/// right. An undefined tensor offers nothing.
using OutputOffers = std::function<at::Tensor(size_t position, c10::IntArrayRef sizes,
                                              c10::ScalarType dtype, c10::Device device)>;

/// Runs the compiled part of plans. It keeps its memory from call to call.
class PlanRunner {
 public:
  /// Whether `plan` serves the call, which is described at least as far as the plan looks.
  bool accepts(const Plan& plan, const Describer& call);

  /// Runs the plan that was last accepted. Returns false if a check failed, or if the inputs cannot
  /// be written as planned. Nothing but offered memory has then been written, and nothing drawn.
  bool run(const Plan& plan, const Describer& call, const OutputOffers* offers);

  /// The plan's results, to be moved from.
  std::span<c10::IValue> results(const Plan& plan, const Subgraph& subgraph);

  /// Lets go of all tensors.
  void clear();

 private:
  struct WrittenBytes {
    intptr_t begin = 0;
    intptr_t end = 0;
    MemoryId input = 0;
  };

  int64_t hostInteger(HostSlot slot) const { return host_[slot].bits; }
  c10::IntArrayRef hostIntegers(HostSlot first, size_t count) const;

  /// Whether the inputs take writes, and none overlaps what is written of another.
  bool mayWrite(const Plan& plan);
  at::Tensor findOffer(const Plan& plan, MemoryId memory, const OutputOffers& offers) const;
  void allocate(const Plan& plan, const OutputOffers* offers);
  bool performSteps(const Plan& plan);
  bool perform(const Plan& plan, const PlannedStep& step);
  bool launch(const PlannedLaunch& planned);
  ArrayView viewOf(const PlannedOperand& operand) const;
  void callOneDnn(const PlannedCall& call);
  bool callAten(const Plan& plan, const PlannedCall& call);

  const at::Tensor& tensorOf(MemoryId memory) const;
  at::Tensor makeView(const PlannedView& view) const;
  c10::IValue makeValue(const PlannedResult& result) const;

  std::vector<Scalar> host_;
  std::span<const at::Tensor* const> inputs_;
  std::vector<at::Tensor> allocations_;
  std::vector<c10::DataPtr> workspaces_;
  std::vector<void*> addresses_;  ///< By `MemoryId`.
  std::vector<WrittenBytes> written_;
  std::vector<void*> kernelBuffers_;
  std::vector<ArrayView> operands_;
  std::vector<at::Tensor> views_;
  std::vector<c10::IValue> results_;
};

}  // namespace fusewire
