#include "fuser/runtime/memory/plan_memory.h"

#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "fuser/runtime/conversions.h"
#include "fuser/runtime/memory/allocation.h"
#include "fuser/runtime/memory/transfers.h"
#include "tensorexpr/ir/layout.h"

namespace fusewire {

bool PlanMemory::prepare(const Plan& plan, const HostValues& host,
                         std::span<const at::Tensor* const> inputs,
                         const PreallocatedOutputs* preallocated) {
  inputs_ = inputs;
  for (const PlannedWrite& write : plan.writes) {
    inputs_[write.input]->mutable_data_ptr();  // A copy-on-write tensor moves now.
  }
  for (const at::Tensor* input : inputs_) {
    // Asking for a mutable pointer would copy a copy-on-write tensor, which a read does not need.
    addresses_.push_back(const_cast<void*>(input->const_data_ptr()));
  }
  if (!plan.writes.empty() && !mayWrite(plan, host)) {
    return false;
  }
  // Outputs that a caller keeps would otherwise take the workspace's place, and move it each time.
  if (!borrowWorkspaces(plan, host) || !allocate(plan, host, preallocated) ||
      !findKeptCopies(plan, host)) {
    clear();
    return false;
  }
  for (const PlannedWrite& write : plan.writes) {
    addresses_.push_back(addressOf(write, host));
  }
  for (size_t workspace = 0; workspace < workspaces_.size(); ++workspace) {
    for (const HostSlot offset : plan.workspaces[workspace].byteOffsets) {
      addresses_.push_back(static_cast<char*>(workspaces_[workspace].get()) + host.integer(offset));
    }
  }
  for (const std::shared_ptr<const KeptPanels>& copy : keptCopies_) {
    addresses_.push_back(copy->memory.get());
  }
  return true;
}

void PlanMemory::adopt(MemoryId memory, at::Tensor tensor) {
  addresses_[memory] = tensor.mutable_data_ptr();
  allocations_[memory - inputs_.size()] = std::move(tensor);
}

void PlanMemory::renew(MemoryId memory, const Plan& plan, const HostValues& host) {
  const PlannedAllocation& planned = plan.allocations[memory - inputs_.size()];
  if (!planned.isMadeByAten) {
    adopt(memory, allocateTensor(planned.dtype, planned.device, host.sizes(planned.layout),
                                 host.strides(planned.layout)));
  }
}

void PlanMemory::move(Device device, MemoryId source, MemoryId target, size_t bytes) {
  const bool areInWorkspace = std::min(source, target) >= inputs_.size() + allocations_.size();
  if (areInWorkspace) {
    std::swap(addresses_[source], addresses_[target]);
  } else {
    copyBytes(device, addresses_[target], addresses_[source], bytes);
  }
}

void* PlanMemory::addressOf(const PlannedWrite& write, const HostValues& host) const {
  return static_cast<char*>(addresses_[write.input]) + host.integer(write.byteOffset);
}

void PlanMemory::clear() {
  allocations_.clear();
  workspaces_.clear();
  keptCopies_.clear();
  addresses_.clear();
}

bool PlanMemory::mayWrite(const Plan& plan, const HostValues& host) {
  const auto startOf = [&](MemoryId input) {
    return reinterpret_cast<intptr_t>(addresses_[input]);
  };
  written_.clear();
  for (const PlannedWrite& write : plan.writes) {
    if (inputs_[write.input]->is_inference() && !c10::InferenceMode::is_enabled()) {
      return false;
    }
    const intptr_t begin = startOf(write.input) + host.integer(write.byteOffset);
    written_.push_back({begin, begin + host.integer(write.bytes), write.input});
  }
  std::ranges::sort(written_, {}, &WrittenBytes::begin);
  const auto overlap = [](const WrittenBytes& a, const WrittenBytes& b) { return b.begin < a.end; };
  if (std::ranges::adjacent_find(written_, overlap) != written_.end()) {
    return false;
  }
  // Their ends are then in order too.
  for (MemoryId input = 0; input < inputs_.size(); ++input) {
    const intptr_t end = startOf(input) + host.integer(plan.inputBytes + input);
    auto met = std::ranges::upper_bound(written_, startOf(input), {}, &WrittenBytes::end);
    for (; met != written_.end() && met->begin < end; ++met) {
      if (met->input != input) {
        return false;
      }
    }
  }
  return true;
}

void PlanMemory::takePreallocated(const Plan& plan, const HostValues& host,
                                  const PreallocatedOutputs& preallocated) {
  for (size_t position = 0; position < plan.results.size(); ++position) {
    const PlannedResult& result = plan.results[position];
    if (result.kind != PlannedResult::Kind::Tensor || result.index < inputs_.size()) {
      continue;
    }
    const PlannedAllocation& needed = plan.allocations[result.index - inputs_.size()];
    at::Tensor& tensor = allocations_[result.index - inputs_.size()];
    if (tensor.defined() || needed.isMadeByAten ||
        std::ranges::count(plan.views, result.index, &PlannedView::base) > 0) {
      continue;
    }
    at::Tensor given = preallocated(position, host.sizes(needed.layout), toTorch(needed.dtype),
                                    toTorch(needed.device));
    // GPU kernels count on the alignment of a fresh tensor.
    if (given.defined() && given.strides() == host.strides(needed.layout) &&
        (given.is_cpu() ||
         reinterpret_cast<uintptr_t>(given.data_ptr()) % kTrackedAlignment == 0)) {
      tensor = std::move(given);
    }
  }
}

bool PlanMemory::allocate(const Plan& plan, const HostValues& host,
                          const PreallocatedOutputs* preallocated) {
  allocations_.resize(plan.allocations.size());
  if (preallocated != nullptr && plan.controls.empty()) {
    takePreallocated(plan, host, *preallocated);
  }
  for (size_t position = 0; position < allocations_.size(); ++position) {
    const PlannedAllocation& planned = plan.allocations[position];
    at::Tensor& tensor = allocations_[position];
    if (planned.isMadeByAten || planned.isLate) {
      addresses_.push_back(nullptr);
      continue;
    }
    if (!tensor.defined()) {
      const PlannedLayout& layout = planned.layout;
      try {
        tensor =
            allocateTensor(planned.dtype, planned.device, host.sizes(layout), host.strides(layout));
      } catch (const c10::Error&) {
        return false;
      }
    }
    addresses_.push_back(tensor.mutable_data_ptr());
    if (planned.hostValue) {
      host[*planned.hostValue].write(planned.dtype, addresses_.back());
    }
  }
  return true;
}

bool PlanMemory::borrowWorkspaces(const Plan& plan, const HostValues& host) {
  for (const PlannedWorkspace& workspace : plan.workspaces) {
    try {
      workspaces_.push_back(borrowWorkspace(workspace.device, host.integer(workspace.bytes)));
    } catch (const c10::Error&) {
      return false;
    }
  }
  return true;
}

bool PlanMemory::findKeptCopies(const Plan& plan, const HostValues& host) {
  try {
    for (const PlannedCopy& copy : plan.keptCopies) {
      keptCopies_.push_back(findOrMakePanels(copy, *inputs_[copy.weights], plan, host));
    }
  } catch (const c10::Error&) {
    return false;
  }
  return true;
}

}  // namespace fusewire
