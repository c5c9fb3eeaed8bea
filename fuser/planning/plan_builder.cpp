#include "fuser/planning/plan_builder.h"

#include <algorithm>

#include "fuser/planning/backends.h"
#include "tensorexpr/builders.h"

namespace fusewire {
namespace {

/// From the first element to the last, inclusive.
Expr spanOf(const Layout& layout) {
  Expr span = indexConstant(1);
  for (size_t dim = 0; dim < layout.sizes.size(); ++dim) {
    if (layout.sizes[dim].is(0)) {
      return indexConstant(0);
    }
    span = span + (layout.sizes[dim] - 1) * layout.strides[dim];
  }
  return span;
}

}  // namespace

PlanBuilder::PlanBuilder(Plan& plan, const std::vector<Tensor>& inputs) : plan_(&plan) {
  plan.inputTensorCount = inputs.size();
  for (const Tensor& input : inputs) {
    addMemory(input.storage().contents.name, spanOf(input.storage().layout));
  }
}

PlannedResult PlanBuilder::resultFor(const Value& value) {
  using Kind = PlannedResult::Kind;
  if (value.is<Expr>()) {
    const auto& number = value.as<Expr>();
    return {.kind = Kind::Number, .index = onHost(number), .dtype = number.dtype()};
  }
  if (value.is<Value::None>()) {
    return {.kind = Kind::None};
  }
  if (value.is<Device>()) {
    return {.kind = Kind::Device, .device = value.as<Device>()};
  }
  if (value.is<Value::List>()) {
    PlannedResult list{.kind = Kind::List};
    for (const Value& item : value.as<Value::List>()) {
      list.items.push_back(resultFor(item));
    }
    return list;
  }
  const auto& tensor = value.as<Tensor>();
  if (tensor.isBase()) {
    return {.kind = Kind::Tensor, .index = memoryOf(tensor.storage())};
  }
  return {.kind = Kind::View, .index = viewFor(tensor)};
}

void PlanBuilder::addSchedule(const Schedule& schedule, const Options& options) {
  for (const Workspace& workspace : schedule.workspaces) {
    PlannedWorkspace planned{.device = workspace.device, .bytes = onHost(workspace.bytes)};
    for (const Workspace::Slot& slot : workspace.slots) {
      addMemory(slot.buffer, slot.elements);
      planned.byteOffsets.push_back(onHost(slot.byteOffset));
    }
    plan_->workspaces.push_back(std::move(planned));
  }
  std::vector<KernelRequest> requests;
  for (const KernelStep& step : schedule.steps) {
    for (const KernelStep::Variant& variant : step.variants) {
      requests.push_back({&variant.call.kernel, &backendFor(step.device, options)});
    }
  }
  const std::vector<std::shared_ptr<const SharedKernel>> kernels = findOrCompile(requests, options);
  auto kernel = kernels.begin();
  for (const KernelStep& step : schedule.steps) {
    PlannedLaunch launch{.device = step.device};
    for (const KernelStep::Variant& variant : step.variants) {
      launch.variants.push_back(plannedVariant(variant, step.device, options));
      launch.variants.back().kernel = *kernel++;
    }
    plan_->launches.push_back(std::move(launch));
  }
}

HostSlot PlanBuilder::onHost(const Expr& value) {
  return onHost(Exprs{value});
}

HostSlot PlanBuilder::onHost(const Exprs& values) {
  hostValues_.insert(hostValues_.end(), values.begin(), values.end());
  return hostValues_.size() - values.size();
}

PlannedLayout PlanBuilder::onHost(const Layout& layout) {
  return {layout.sizes.size(), onHost(layout.sizes), onHost(layout.strides)};
}

MemoryId PlanBuilder::addMemory(const std::string& buffer, const Expr& elements) {
  memoryIds_.emplace(buffer, elements_.size());
  elements_.push_back(elements);
  return elements_.size() - 1;
}

MemoryId PlanBuilder::memoryOf(const Storage& storage) {
  const std::string& buffer = storage.contents.name;
  if (const auto known = memoryIds_.find(buffer); known != memoryIds_.end()) {
    return known->second;
  }
  PlannedAllocation allocation{storage.contents.dtype, storage.device, onHost(storage.layout)};
  if (storage.hostValue.defined()) {
    allocation.hostValue = onHost(storage.hostValue);
  } else {
    outputBuffers_.insert(buffer);
  }
  plan_->allocations.push_back(allocation);
  return addMemory(buffer, spanOf(storage.layout));
}

uint32_t PlanBuilder::viewFor(const Tensor& tensor) {
  const auto known =
      std::ranges::find_if(views_, [&](const Tensor& view) { return view.isSameObject(tensor); });
  if (known != views_.end()) {
    return known - views_.begin();
  }
  plan_->views.push_back({.base = memoryOf(tensor.storage()),
                          .dtype = tensor.dtype(),
                          .layout = onHost(tensor.layout()),
                          .offset = onHost(tensor.offset()),
                          .isDetached = tensor.isDetached()});
  views_.push_back(tensor);
  return views_.size() - 1;
}

PlannedLaunch::Variant PlanBuilder::plannedVariant(const KernelStep::Variant& variant,
                                                   Device device, const Options& options) {
  PlannedLaunch::Variant planned{.condition = onHost(variant.condition),
                                 .scalars = onHost(variant.call.scalars)};
  Exprs elements;
  for (const std::string& buffer : variant.call.buffers) {
    planned.buffers.push_back(memoryIds_.at(buffer));
    elements.push_back(elements_[planned.buffers.back()]);
  }
  if (isInterpreted(device, options)) {
    planned.bufferElements = onHost(elements);
  }
  return planned;
}

}  // namespace fusewire
