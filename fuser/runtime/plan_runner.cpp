#include "fuser/runtime/plan_runner.h"

#include <ATen/Parallel.h>
#include <ATen/ops/_empty_affine_quantized.h>
#include <ATen/record_function.h>

#include <algorithm>

#include "fuser/activity.h"
#include "fuser/faults.h"
#include "fuser/library/onednn.h"
#include "fuser/runtime/aten_calls.h"
#include "fuser/runtime/conversions.h"
#include "fuser/runtime/draws.h"
#include "fuser/runtime/gpu_streams.h"
#include "fuser/runtime/memory.h"
#include "fuser/runtime/thread_pool.h"
#include "loopnest/schedulers/gpu_alignment.h"

namespace fusewire {
namespace {

/// What `view(dtype)` returns, before it is given sizes: the same memory and version counter.
at::Tensor aliasAs(c10::ScalarType dtype, const at::Tensor& base) {
  at::Tensor alias =
      at::detail::make_tensor<c10::TensorImpl>(c10::TensorImpl::VIEW, c10::Storage(base.storage()),
                                               base.key_set(), c10::scalarTypeToTypeMeta(dtype));
  if (!base.is_inference()) {
    alias.unsafeGetTensorImpl()->set_version_counter(base.unsafeGetTensorImpl()->version_counter());
  }
  return alias;
}

/// A quantised tensor that takes over the memory of `integers`.
at::Tensor asQuantized(const at::Tensor& integers, double scale, int64_t zeroPoint) {
  const at::TensorOptions options =
      integers.options().dtype(c10::toQIntType(integers.scalar_type()));
  const at::Tensor result = at::_empty_affine_quantized({0}, options, scale, zeroPoint);
  result.unsafeGetTensorImpl()->set_storage_keep_dtype(integers.storage());
  result.unsafeGetTensorImpl()->set_sizes_and_strides(integers.sizes(), integers.strides());
  return result;
}

/// An operator that has no tensor to return returns an undefined one.
c10::IValue noneOf(const c10::TypePtr& type) {
  return type->kind() == c10::TypeKind::TensorType ? c10::IValue(at::Tensor()) : c10::IValue();
}

/// Of a list, which may be optional.
c10::TypePtr itemTypeOf(const c10::TypePtr& type) {
  const c10::TypePtr contained = type->containedType(0);
  return type->kind() == c10::TypeKind::OptionalType ? itemTypeOf(contained) : contained;
}

c10::IValue toNumber(DType dtype, Scalar value) {
  if (dtype == DType::Bool) {
    return value.bits != 0;
  }
  return isFloat(dtype) ? c10::IValue(value.toDouble(dtype)) : c10::IValue(value.bits);
}

}  // namespace

bool PlanRunner::accepts(const Plan& plan, const Describer& call) {
  if (!call.description().signature.startsWith(plan.signature)) {
    return false;
  }
  if (host_.size() < plan.host.resultCount()) {
    host_.resize(plan.host.resultCount());
  }
  return plan.host.run(call.description().numbers.data(), host_.data());
}

bool PlanRunner::run(const Plan& plan, const Describer& call, const OutputOffers* offers) {
  clear();
  inputs_ = call.tensors().first(plan.inputTensorCount);
  for (const PlannedWrite& write : plan.writes) {
    inputs_[write.input]->mutable_data_ptr();  // A copy-on-write tensor moves now.
  }
  for (const at::Tensor* input : inputs_) {
    // Asking for a mutable pointer would copy a copy-on-write tensor, which a read does not need.
    addresses_.push_back(const_cast<void*>(input->const_data_ptr()));
  }
  if (!plan.writes.empty() && !mayWrite(plan)) {
    return false;
  }
  allocate(plan, offers);
  for (const PlannedWrite& write : plan.writes) {
    addresses_.push_back(static_cast<char*>(addresses_[write.input]) +
                         hostInteger(write.byteOffset));
  }
  for (const PlannedWorkspace& workspace : plan.workspaces) {
    workspaces_.push_back(borrowWorkspace(workspace.device, hostInteger(workspace.bytes)));
    for (const HostSlot offset : workspace.byteOffsets) {
      addresses_.push_back(static_cast<char*>(workspaces_.back().get()) + hostInteger(offset));
    }
  }
  const bool passed = performSteps(plan);
  workspaces_.clear();
  for (const PlannedWrite& write : plan.writes) {
    if (passed) {
      inputs_[write.input]->unsafeGetTensorImpl()->bump_version();
    }
  }
  return passed;
}

bool PlanRunner::mayWrite(const Plan& plan) {
  const auto startOf = [&](MemoryId input) {
    return reinterpret_cast<intptr_t>(addresses_[input]);
  };
  written_.clear();
  for (const PlannedWrite& write : plan.writes) {
    if (inputs_[write.input]->is_inference() && !c10::InferenceMode::is_enabled()) {
      return false;
    }
    const intptr_t begin = startOf(write.input) + hostInteger(write.byteOffset);
    written_.push_back({begin, begin + hostInteger(write.bytes), write.input});
  }
  std::ranges::sort(written_, {}, &WrittenBytes::begin);
  const auto overlap = [](const WrittenBytes& a, const WrittenBytes& b) { return b.begin < a.end; };
  if (std::ranges::adjacent_find(written_, overlap) != written_.end()) {
    return false;
  }
  // Their ends are then in order too.
  for (MemoryId input = 0; input < inputs_.size(); ++input) {
    const intptr_t end = startOf(input) + hostInteger(plan.inputBytes + input);
    auto met = std::ranges::upper_bound(written_, startOf(input), {}, &WrittenBytes::end);
    for (; met != written_.end() && met->begin < end; ++met) {
      if (met->input != input) {
        return false;
      }
    }
  }
  return true;
}

std::span<c10::IValue> PlanRunner::results(const Plan& plan, const Subgraph& subgraph) {
  for (const PlannedView& view : plan.views) {
    views_.push_back(makeView(view));
  }
  for (size_t position = 0; position < plan.results.size(); ++position) {
    const PlannedResult& result = plan.results[position];
    const torch::jit::Value* output = subgraph.values[plan.resultIds[position]];
    if (result.kind == PlannedResult::Kind::List) {
      c10::impl::GenericList list(itemTypeOf(output->type()));
      for (const PlannedResult& item : result.items) {
        list.push_back(item.kind == PlannedResult::Kind::None ? noneOf(list.elementType())
                                                              : makeValue(item));
      }
      results_.emplace_back(std::move(list));
    } else {
      results_.push_back(result.kind == PlannedResult::Kind::None ? noneOf(output->type())
                                                                  : makeValue(result));
    }
  }
  allocations_.clear();
  views_.clear();
  return results_;
}

void PlanRunner::clear() {
  allocations_.clear();
  workspaces_.clear();
  addresses_.clear();
  views_.clear();
  results_.clear();
}

c10::IntArrayRef PlanRunner::hostIntegers(HostSlot first, size_t count) const {
  static_assert(sizeof(Scalar) == sizeof(int64_t));
  return {reinterpret_cast<const int64_t*>(host_.data() + first), count};
}

at::Tensor PlanRunner::findOffer(const Plan& plan, MemoryId memory,
                                 const OutputOffers& offers) const {
  const auto output = std::ranges::find_if(plan.results, [&](const PlannedResult& result) {
    return result.kind == PlannedResult::Kind::Tensor && result.index == memory;
  });
  const bool isViewed = std::ranges::count(plan.views, memory, &PlannedView::base) > 0;
  if (output == plan.results.end() || isViewed) {
    return {};
  }
  const PlannedAllocation& needed = plan.allocations[memory - inputs_.size()];
  at::Tensor offer =
      offers(output - plan.results.begin(), hostIntegers(needed.layout.sizes, needed.layout.rank),
             toTorch(needed.dtype), toTorch(needed.device));
  // GPU kernels count on the alignment of a fresh tensor.
  const bool fits =
      offer.defined() &&
      offer.strides() == hostIntegers(needed.layout.strides, needed.layout.rank) &&
      (offer.is_cpu() || reinterpret_cast<uintptr_t>(offer.data_ptr()) % kTrackedAlignment == 0);
  return fits ? offer : at::Tensor();
}

void PlanRunner::allocate(const Plan& plan, const OutputOffers* offers) {
  for (const PlannedAllocation& planned : plan.allocations) {
    if (planned.isMadeByAten) {
      addresses_.push_back(nullptr);
      allocations_.emplace_back();
      continue;
    }
    at::Tensor tensor =
        offers == nullptr ? at::Tensor() : findOffer(plan, addresses_.size(), *offers);
    if (!tensor.defined()) {
      const PlannedLayout& layout = planned.layout;
      tensor =
          allocateTensor(planned.dtype, planned.device, hostIntegers(layout.sizes, layout.rank),
                         hostIntegers(layout.strides, layout.rank));
    }
    addresses_.push_back(tensor.mutable_data_ptr());
    if (planned.hostValue) {
      host_[*planned.hostValue].write(planned.dtype, addresses_.back());
    }
    allocations_.push_back(std::move(tensor));
  }
}

bool PlanRunner::performSteps(const Plan& plan) {
  SavedGenerators generators(plan.redrawnDevices);
  bool hasWritten = false;
  try {
    for (const PlannedStep& step : plan.steps) {
      if (!perform(plan, step)) {
        generators.restore();
        return false;
      }
      hasWritten = hasWritten || step.writesInput;
    }
  } catch (const InternalError& failure) {
    TORCH_CHECK(!hasWritten, "Fusewire failed after it had written to an input: ", failure.what(),
                "\nSet FUSEWIRE=0 to turn fusion off.");
    generators.restore();
    throw;
  }
  return true;
}

bool PlanRunner::perform(const Plan& plan, const PlannedStep& step) {
  if (const auto* call = std::get_if<PlannedCall>(&step.work)) {
    RECORD_USER_SCOPE("fusewire::" + nameOf(call->routine));
    failIfInjected(Fault::Library);
    counters.libraryCalls.add();
    operands_.clear();
    for (const PlannedOperand& operand : call->operands) {
      operands_.push_back(viewOf(operand));
    }
    if (call->routine.library == Library::OneDnn) {
      callOneDnn(*call);
    } else if (!callAten(plan, *call)) {
      return false;
    }
  } else if (!launch(std::get<PlannedLaunch>(step.work))) {
    return false;
  }
  for (const MemoryId memory : step.released) {
    allocations_[memory - inputs_.size()].reset();
  }
  return true;
}

ArrayView PlanRunner::viewOf(const PlannedOperand& operand) const {
  const PlannedLayout& layout = operand.layout;
  const int64_t byteOffset = hostInteger(operand.offset) * byteSize(operand.dtype);
  return {.data = static_cast<char*>(addresses_[operand.memory]) + byteOffset,
          .dtype = operand.dtype,
          .sizes = hostIntegers(layout.sizes, layout.rank),
          .strides = hostIntegers(layout.strides, layout.rank)};
}

void PlanRunner::callOneDnn(const PlannedCall& call) {
  OneDnnCall arguments{.routine = &call.routine,
                       .operands = operands_,
                       .result = viewOf(call.result),
                       .threads = at::get_num_threads(),
                       .parallelFor = runOnAtenThreads,
                       .hasSymbolicSizes = call.hasSymbolicSizes};
  if (call.packedWeights) {
    const at::Tensor& weights = tensorOf(call.operands[Routine::kWeights].memory);
    arguments.constantWeights = {
        .slot = call.packedWeights.get(),
        .version = weights.is_inference() ? 0 : weights._version(),
        .retain = [&weights] { return std::make_shared<c10::Storage>(weights.storage()); }};
  }
  runOneDnn(arguments);
}

bool PlanRunner::callAten(const Plan& plan, const PlannedCall& call) {
  c10::Storage result;
  try {
    result = runAten(call.routine, call.device, operands_, host_.data() + call.scalars,
                     viewOf(call.result));
  } catch (const c10::Error&) {
    if (call.checksOperand()) {
      return false;
    }
    throw;
  }
  if (call.routine.allocatesResult()) {
    const size_t position = call.result.memory - inputs_.size();
    const PlannedLayout& whole = plan.allocations[position].layout;
    at::Tensor& tensor = allocations_[position];
    tensor = tensorOn(std::move(result), call.result.dtype, hostIntegers(whole.sizes, whole.rank),
                      hostIntegers(whole.strides, whole.rank));
    addresses_[call.result.memory] = tensor.mutable_data_ptr();
  }
  return true;
}

bool PlanRunner::launch(const PlannedLaunch& planned) {
  const auto chosen =
      std::ranges::find_if(planned.variants, [this](const PlannedLaunch::Variant& candidate) {
        return hostInteger(candidate.condition) != 0;
      });
  if (chosen == planned.variants.end()) {
    return true;
  }
  const PlannedLaunch::Variant& variant = *chosen;
  kernelBuffers_.clear();
  for (const MemoryId memory : variant.buffers) {
    kernelBuffers_.push_back(addresses_[memory]);
  }
  Launch arguments{.buffers = kernelBuffers_.data(), .scalars = host_.data() + variant.scalars};
  if (variant.bufferElements) {
    arguments.bufferElements = hostIntegers(*variant.bufferElements, variant.buffers.size()).data();
  }
  if (planned.device.isCpu()) {
    arguments.parallelFor = runOnAtenThreads;
  } else {
    arguments.stream = currentStream(planned.device);
  }
  RECORD_USER_SCOPE("fusewire::" + variant.kernel->kernel.name);
  failIfInjected(Fault::Launching);
  counters.kernelLaunches.add();
  return variant.kernel->compiled->run(arguments);
}

const at::Tensor& PlanRunner::tensorOf(MemoryId memory) const {
  return memory < inputs_.size() ? *inputs_[memory] : allocations_[memory - inputs_.size()];
}

at::Tensor PlanRunner::makeView(const PlannedView& view) const {
  const at::Tensor& base = tensorOf(view.base);
  if (const std::optional<HostSlot> slot = view.quantization) {
    return asQuantized(base, host_[*slot].toDouble(DType::Float64), hostInteger(*slot + 1));
  }
  const c10::IntArrayRef sizes = hostIntegers(view.layout.sizes, view.layout.rank);
  const c10::IntArrayRef strides = hostIntegers(view.layout.strides, view.layout.rank);
  if (toTorch(view.dtype) != base.scalar_type()) {
    at::Tensor alias = aliasAs(toTorch(view.dtype), base);
    alias.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, hostInteger(view.offset));
    return alias;
  }
  const at::Tensor result = base.as_strided(sizes, strides, hostInteger(view.offset));
  return view.isDetached ? result.detach() : result;
}

c10::IValue PlanRunner::makeValue(const PlannedResult& result) const {
  switch (result.kind) {
    case PlannedResult::Kind::Tensor:
      return tensorOf(result.index);
    case PlannedResult::Kind::View:
      return views_[result.index];
    case PlannedResult::Kind::Device:
      return toTorch(result.device);
    case PlannedResult::Kind::None:
      return {};
    default:
      return toNumber(result.dtype, host_[result.index]);
  }
}

}  // namespace fusewire
