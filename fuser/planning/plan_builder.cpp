#include "fuser/planning/plan_builder.h"

#include <algorithm>

#include "fuser/planning/backends.h"
#include "fuser/planning/control_planner.h"
#include "fuser/planning/replayable_runs.h"
#include "fuser/program/autodiff/derivative.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"
#include "tensorexpr/lowering/host_call.h"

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

bool isNumber(const Expr& value) {
  return value.integer().has_value();
}

bool isStatic(const StridedView& view) {
  return isNumber(view.offset) && std::ranges::all_of(view.sizes, isNumber) &&
         std::ranges::all_of(view.strides, isNumber);
}

/// Whether ATen may have to start over. On a GPU a failed check is a device assertion instead.
bool mayFail(const PlannedStep& step) {
  if (const auto* call = std::get_if<PlannedCall>(&step.work)) {
    return call->checksOperand() || call->externOp.library == Library::OneDnn ||
           call->externOp.training() != nullptr;
  }
  const auto& launch = std::get<PlannedLaunch>(step.work);
  bool hasCheck = false;
  for (const PlannedLaunch::Variant& variant : launch.variants) {
    forEachStmt(variant.kernel->kernel.body,
                [&](const Stmt& stmt) { hasCheck = hasCheck || stmt.as<Check>() != nullptr; });
  }
  return hasCheck && launch.device.isCpu();
}

std::vector<Device> findRngDevicesToRestore(const std::vector<PlannedStep>& steps,
                                            bool hasControls) {
  std::vector<Device> devices;
  for (const PlannedStep& step : steps) {
    const auto* call = std::get_if<PlannedCall>(&step.work);
    if (call != nullptr && call->externOp.rng() != nullptr &&
        std::ranges::count(devices, call->device) == 0) {
      devices.push_back(call->device);
    }
  }
  if (devices.empty() || hasControls || std::ranges::any_of(steps, mayFail)) {
    return devices;
  }
  return {};
}

void addAccesses(const PlannedLaunch::Variant& variant, PlannedStep& step) {
  const Kernel& kernel = variant.kernel->kernel;
  std::unordered_set<std::string> stored;
  forEachStmt(kernel.body, [&](const Stmt& stmt) {
    if (const auto* store = stmt.as<Store>()) {
      stored.insert(store->buffer.name);
    }
  });
  for (size_t position = 0; position < kernel.buffers.size(); ++position) {
    const bool isStored = stored.contains(kernel.buffers[position].name);
    (isStored ? step.writes : step.reads).push_back(variant.buffers[position]);
  }
}

/// Fills in what `step` reads and writes. Returns how many arguments it takes at most.
size_t findAccesses(PlannedStep& step) {
  if (const auto* call = std::get_if<PlannedCall>(&step.work)) {
    step.writes.push_back(call->result.memory);
    std::ranges::transform(call->operands, std::back_inserter(step.reads), &PlannedOperand::memory);
  } else {
    for (const PlannedLaunch::Variant& variant : std::get<PlannedLaunch>(step.work).variants) {
      addAccesses(variant, step);
    }
  }
  const size_t arguments = step.reads.size() + step.writes.size();
  for (std::vector<MemoryId>* blocks : {&step.writes, &step.reads}) {
    std::ranges::sort(*blocks);
    blocks->erase(std::ranges::unique(*blocks).begin(), blocks->end());
  }
  std::erase_if(step.reads,
                [&](MemoryId id) { return std::ranges::binary_search(step.writes, id); });
  return arguments;
}

std::vector<KernelRequest> requestsOf(const Schedule& schedule, const Options& options) {
  std::vector<KernelRequest> requests;
  for (const KeptCopy& copy : schedule.keptCopies) {
    requests.push_back({&copy.call.kernel, &backendFor(Device(), options)});
  }
  for (const Step& step : schedule.steps) {
    if (const auto* kernel = std::get_if<KernelStep>(&step)) {
      for (const KernelStep::Variant& variant : kernel->variants) {
        requests.push_back({&variant.call.kernel, &backendFor(kernel->device, options)});
      }
    }
  }
  return requests;
}

}  // namespace

PlanBuilder::PlanBuilder(Plan& plan, const std::vector<Tensor>& inputs) : plan_(&plan) {
  plan.inputTensorCount = inputs.size();
  for (const Tensor& input : inputs) {
    addMemory(input.storage().contents, spanOf(input.storage().layout));
    inputBytes_.push_back(elements_.back() * byteSize(input.storage().contents.dtype));
    if (input.storage().isConstant) {
      constantBuffers_.insert(input.storage().contents.name);
    }
    if (input.storage().written && !input.storage().written->bumpsVersion) {
      silentlyWritten_.insert(input.storage().contents.name);
    }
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
  if (value.is<std::string>()) {
    plan_->texts.push_back(value.as<std::string>());
    return {.kind = Kind::Text, .index = static_cast<uint32_t>(plan_->texts.size() - 1)};
  }
  if (value.is<Value::PackedWeights>()) {
    return {.kind = Kind::Object,
            .index = static_cast<uint32_t>(value.as<Value::PackedWeights>().object)};
  }
  if (value.is<Value::Quantized>()) {
    const auto& [integers, scale, zeroPoint] = value.as<Value::Quantized>();
    const Storage& storage = integers.storage();
    if (integers.isBase() && (storage.input || hostCallResults_.contains(storage.contents.name))) {
      return resultFor(integers);  // That memory's tensor is the quantised one.
    }
    const uint32_t view = viewFor(integers);
    plan_->views[view].quantization = onHost(Exprs{scale, zeroPoint});
    return {.kind = Kind::View, .index = view};
  }
  if (value.is<Value::Nested>()) {
    const auto& [padded, isPresent] = value.as<Value::Nested>();
    return {.kind = Kind::Nested, .items = {resultFor(padded), resultFor(isPresent)}};
  }
  if (value.is<Value::Encoded>()) {
    const auto& [encoding, plain] = value.as<Value::Encoded>();
    if (plain.isBase() && plain.storage().input) {
      return resultFor(plain);
    }
    const uint32_t view = viewFor(plain);
    plan_->views[view].encoding = encoding;
    return {.kind = Kind::View, .index = view};
  }
  const auto& tensor = value.as<Tensor>();
  if (tensor.isBase()) {
    return {.kind = Kind::Tensor, .index = memoryOf(tensor.storage())};
  }
  return {.kind = Kind::View, .index = viewFor(tensor)};
}

void PlanBuilder::addHostCall(const HostCall& call) {
  const CalledOperator& called = *call.called;
  // An operator leaves little in the caches, so calls share what they can.
  std::shared_ptr<OperatorSlot>& resolved = operatorSlots_[called.name + "." + called.overload];
  if (resolved == nullptr) {
    resolved = std::make_shared<OperatorSlot>();
  }
  PlannedHostCall planned{.name = called.name,
                          .overload = called.overload,
                          .resolved = resolved,
                          .arguments = resultFor(called.arguments).items,
                          .hasEffects = call.hasEffects,
                          .instruction = call.origin.value()};
  for (size_t position = 0; position < call.results.size(); ++position) {
    const auto& [type, quantization] = called.results[position];
    const Layout layout{type.sizes, type.strides};
    plan_->allocations.push_back(
        {.dtype = type.dtype, .layout = onHost(layout), .isMadeByAten = true});
    hostCallResults_.insert(call.results[position]);
    planned.results.push_back({addMemory({call.results[position], type.dtype}, spanOf(layout))});
    if (quantization) {
      planned.results.back().quantization =
          onHost(Exprs{quantization->scale, quantization->zeroPoint});
    }
  }
  plan_->hostCalls.push_back(std::move(planned));
}

void PlanBuilder::addDerivative(Derivative derivative, const Value::List& values) {
  if (derivative.cones.empty()) {
    return;
  }
  PlannedDerivative planned{.passes = std::make_shared<PassesSlot>()};
  const size_t visibleViews = plan_->views.size();
  for (size_t slot = 0; slot < values.size(); ++slot) {
    const PlannedResult& value = planned.values.emplace_back(resultFor(values[slot]));
    const bool isOutput = derivative.slots[slot].role == Derivative::Slot::Role::Output;
    if (value.kind == PlannedResult::Kind::View && (isOutput || value.index >= visibleViews)) {
      plan_->views[value.index].isOpaque = true;
    }
  }
  planned.derivative = std::make_shared<const Derivative>(std::move(derivative));
  plan_->derivative = std::move(planned);
}

void PlanBuilder::addWrite(const Stage& stage, const InputWrite& write) {
  if (plan_->writes.empty()) {
    plan_->inputBytes = onHost(inputBytes_);
  }
  const Expr elements = spanOf({stage.sizes, stage.buffer.strides});
  const int size = byteSize(stage.buffer.dtype);
  plan_->writes.push_back({memoryIds_.at(write.input), onHost(write.offset * size),
                           onHost(elements * size),
                           /*isRepeatable=*/stage.is<Scatter>() && stage.device.isCpu(),
                           /*bumpsVersion=*/!silentlyWritten_.contains(write.input)});
  writtenBuffers_.emplace_back(stage.buffer, elements);
  outputBuffers_.insert(stage.buffer.name);
}

void PlanBuilder::adoptStrides(const std::vector<Stage>& stages, const BufferNames& outputs) {
  for (const Stage& stage : stages) {
    if (outputs.contains(stage.buffer.name)) {
      const size_t allocation = memoryIds_.at(stage.buffer.name) - plan_->inputTensorCount;
      plan_->allocations[allocation].layout.strides = onHost(stage.buffer.strides);
    }
  }
}

void PlanBuilder::compileSteps(const Schedule& schedule, std::vector<Provenance> provenances,
                               const Options& options) {
  addTemporaries(schedule);
  const auto kernels = findOrCompile(requestsOf(schedule, options), options);
  auto kernel = kernels.begin();
  for (const KeptCopy& copy : schedule.keptCopies) {
    addKeptCopy(copy, *kernel++, options);
  }
  for (const Step& step : schedule.steps) {
    const size_t firstSlot = hostValues_.size();
    if (const auto* call = std::get_if<CallStep>(&step)) {
      plan_->steps.push_back({plannedCall(*call)});
    } else {
      const auto& [device, variants] = std::get<KernelStep>(step);
      PlannedLaunch launch{.device = device};
      for (const KernelStep::Variant& variant : variants) {
        launch.variants.push_back(plannedVariant(variant, device, options));
        launch.variants.back().kernel = *kernel++;
      }
      plan_->steps.push_back({std::move(launch)});
    }
    plan_->steps.back().isLate =
        !schedule.controls.empty() &&
        std::ranges::any_of(std::span(hostValues_).subspan(firstSlot), isLate);
  }
  for (size_t position = 0; position < schedule.steps.size(); ++position) {
    PlannedStep& step = plan_->steps[position];
    step.provenance = std::move(provenances[position]);
    plan_->argumentCount += findAccesses(step);
    step.writesInput =
        std::ranges::any_of(step.writes, [&](MemoryId id) { return isLastingWrite(id); });
  }
  for (const Temporary& temporary : schedule.separate) {
    if (temporary.lastStep < plan_->steps.size()) {  // Or else a control is the last to need it.
      plan_->steps[temporary.lastStep].released.push_back(memoryIds_.at(temporary.buffer.name));
    }
  }
  plan_->rngDevicesToRestore = findRngDevicesToRestore(plan_->steps, !schedule.controls.empty());
  plan_->cacheFolder = options.cacheFolder;
  plan_->trains = options.trains;
  if (options.replaysGraphs) {
    addReplayableRuns(schedule.controls);
  }
}

Exprs PlanBuilder::addControls(const Controls& controls, const Exprs& conditions) {
  const auto memoryOf = [this](const std::string& name) { return memoryIds_.at(name); };
  return planControls(controls, conditions, memoryOf, hostValues_, *plan_);
}

void PlanBuilder::addKeptCopy(const KeptCopy& copy, std::shared_ptr<const SharedKernel> kernel,
                              const Options& options) {
  addMemory(copy.buffer, copy.elements);
  PlannedLaunch::Variant launch = plannedVariant({boolConstant(true), copy.call}, {}, options);
  plan_->keptCopies.push_back({.weights = memoryIds_.at(copy.weights),
                               .bytes = onHost(copy.elements * byteSize(copy.buffer.dtype)),
                               .kernel = std::move(kernel),
                               .buffers = std::move(launch.buffers),
                               .bufferElements = launch.bufferElements,
                               .slot = std::make_shared<WeightsSlot>()});
}

void PlanBuilder::addReplayableRuns(const Controls& controls) {
  plan_->replayableRuns = findReplayableRuns(plan_->steps, controls);
  if (plan_->replayableRuns.empty()) {
    return;
  }
  ExprSet seen;
  for (HostSlot slot = 0; slot < hostValues_.size(); ++slot) {
    const Expr& value = hostValues_[slot];
    if (value.op() != Op::Constant && seen.insert(value).second && !isLate(value)) {
      plan_->varyingSlots.push_back(slot);
    }
  }
  for (ReplayableRun& run : plan_->replayableRuns) {
    run.blockBytes = hostValues_.size();
    for (const MemoryId memory : run.blocks) {
      onHost(elements_[memory] * byteSize(dtypes_[memory]));
    }
  }
}

void PlanBuilder::addTemporaries(const Schedule& schedule) {
  for (const Temporary& temporary : schedule.separate) {
    const Layout flat{{temporary.elements}, {indexConstant(1)}};
    plan_->allocations.push_back({temporary.buffer.dtype, temporary.device, onHost(flat)});
    addMemory(temporary.buffer, temporary.elements);
  }
  for (const auto& [buffer, elements] : writtenBuffers_) {
    addMemory(buffer, elements);
  }
  for (const Workspace& workspace : schedule.workspaces) {
    PlannedWorkspace planned{.device = workspace.device, .bytes = onHost(workspace.bytes)};
    for (const Workspace::Slot& slot : workspace.slots) {
      addMemory(slot.buffer, slot.elements);
      planned.byteOffsets.push_back(onHost(slot.byteOffset));
    }
    plan_->workspaces.push_back(std::move(planned));
  }
}

bool PlanBuilder::isLastingWrite(MemoryId memory) const {
  const size_t first = plan_->inputTensorCount + plan_->allocations.size();
  return memory >= first && memory < first + plan_->writes.size() &&
         !plan_->writes[memory - first].isRepeatable;
}

PlannedOperand PlanBuilder::plannedOperand(const StridedView& view) {
  return {.memory = memoryIds_.at(view.buffer.name),
          .dtype = view.buffer.dtype,
          .layout = onHost(Layout{view.sizes, view.strides}),
          .offset = onHost(view.offset)};
}

PlannedCall PlanBuilder::plannedCall(const CallStep& step) {
  const LibraryCall& call = step.call;
  PlannedCall planned{.device = step.device,
                      .externOp = call.externOp,
                      .result = plannedOperand(call.result),
                      .scalars = onHost(call.scalars)};
  for (const StridedView& operand : call.operands) {
    planned.operands.push_back(plannedOperand(operand));
  }
  if (call.externOp.allocatesResult()) {
    plan_->allocations[planned.result.memory - plan_->inputTensorCount].isMadeByAten = true;
  } else if (call.externOp.library == Library::OneDnn) {
    const StridedView& weights = call.operands[ExternOp::kWeights];
    if (constantBuffers_.contains(weights.buffer.name) && isStatic(weights)) {
      planned.constantWeights = std::make_shared<WeightsSlot>();
    }
  }
  return planned;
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

MemoryId PlanBuilder::addMemory(const Buffer& buffer, const Expr& elements) {
  memoryIds_.emplace(buffer.name, elements_.size());
  dtypes_.push_back(buffer.dtype);
  elements_.push_back(elements);
  return elements_.size() - 1;
}

MemoryId PlanBuilder::memoryOf(const Storage& storage) {
  const std::string& buffer = storage.contents.name;
  if (const auto known = memoryIds_.find(buffer); known != memoryIds_.end()) {
    return known->second;
  }
  PlannedAllocation allocation{storage.contents.dtype, storage.device, onHost(storage.layout)};
  if (storage.hostValue.defined() && !isLate(storage.hostValue)) {
    allocation.hostValue = onHost(storage.hostValue);
  } else {
    outputBuffers_.insert(buffer);
  }
  plan_->allocations.push_back(allocation);
  return addMemory(storage.contents, spanOf(storage.layout));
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
