#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <span>
#include <vector>

#include "fuser/planning/plan.h"
#include "fuser/runtime/executors/host_values.h"
#include "fuser/runtime/memory/kept_panels.h"

namespace fusewire {

/// Offers memory for the group's output at `position`. A kernel writes there if its strides are
/// right. An undefined tensor offers nothing.
using PreallocatedOutputs = std::function<at::Tensor(size_t position, c10::IntArrayRef sizes,
                                                     c10::ScalarType dtype, c10::Device device)>;

/// What each `MemoryId` of a plan stands for in one call. It keeps its lists from call to call.
class PlanMemory {
 public:
  /// Finds or allocates every block but those that ATen makes or that come late. It must have been
  /// cleared. Returns false, holding none, if the inputs cannot be written as planned or if memory
  /// is short. ATen takes memory in smaller pieces and later, so it may still manage.
  bool prepare(const Plan& plan, const HostValues& host, std::span<const at::Tensor* const> inputs,
               const PreallocatedOutputs* preallocated);

  void* addressOf(MemoryId memory) const { return addresses_[memory]; }
  /// Of an input or an allocation.
  const at::Tensor& tensorOf(MemoryId memory) const {
    return memory < inputs_.size() ? *inputs_[memory] : allocations_[memory - inputs_.size()];
  }

  /// For an allocation that ATen has made.
  void adopt(MemoryId memory, at::Tensor tensor);
  /// Gives an allocation fresh memory. Whoever holds its tensor keeps the old.
  void renew(MemoryId memory, const Plan& plan, const HostValues& host);
  /// Gives `target` the contents of `source`, whose own are then unknown.
  void move(Device device, MemoryId source, MemoryId target, size_t bytes);
  /// Lets go of an allocation.
  void release(MemoryId memory) { allocations_[memory - inputs_.size()].reset(); }

  void releaseWorkspaces() { workspaces_.clear(); }
  /// Lets go of all blocks.
  void clear();

 private:
  struct WrittenBytes {
    intptr_t begin = 0;
    intptr_t end = 0;
    MemoryId input = 0;
  };

  void* addressOf(const PlannedWrite& write, const HostValues& host) const;
  /// Whether the inputs take writes, and none overlaps what is written of another.
  bool mayWrite(const Plan& plan, const HostValues& host);
  void takePreallocated(const Plan& plan, const HostValues& host,
                        const PreallocatedOutputs& preallocated);
  // These return false if memory is short.
  bool allocate(const Plan& plan, const HostValues& host, const PreallocatedOutputs* preallocated);
  bool borrowWorkspaces(const Plan& plan, const HostValues& host);
  bool findKeptCopies(const Plan& plan, const HostValues& host);

  std::span<const at::Tensor* const> inputs_;
  std::vector<at::Tensor> allocations_;
  std::vector<c10::DataPtr> workspaces_;
  std::vector<std::shared_ptr<const KeptPanels>> keptCopies_;
  std::vector<void*> addresses_;  ///< By `MemoryId`.
  std::vector<WrittenBytes> written_;
};

}  // namespace fusewire
