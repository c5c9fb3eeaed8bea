#include "fuser/runtime/executors/host_caller.h"

#include <c10/core/GradMode.h>

#include "fuser/runtime/conversions.h"
#include "fuser/runtime/fallback/dispatcher_fallback.h"
#include "fuser/runtime/inputs/metadata_collector.h"
#include "fuser/runtime/inputs/quantized_inputs.h"
#include "fuser/runtime/memory/allocation.h"
#include "fuser/support/activity.h"

namespace fusewire {

struct ResolvedOperator {
  c10::OperatorHandle handle;
  Action action;
};

namespace {

std::shared_ptr<const ResolvedOperator> resolveOperatorOf(const PlannedHostCall& call) {
  std::shared_ptr<const ResolvedOperator> resolved = call.resolved->load();
  if (resolved == nullptr) {
    const c10::OperatorHandle handle =
        c10::Dispatcher::singleton().findSchemaOrThrow(call.name.c_str(), call.overload.c_str());
    resolved = std::make_shared<const ResolvedOperator>(handle, callOperator(handle));
    call.resolved->store(resolved);
  }
  return resolved;
}

/// Anything else on the stack counts as an undefined tensor.
c10::SmallVector<at::Tensor, 4> takeTensors(torch::jit::Stack& stack) {
  c10::SmallVector<at::Tensor, 4> tensors;
  for (const c10::IValue& result : stack) {
    for (const c10::IValue& item : result.isList() ? result.toListRef() : c10::ArrayRef(result)) {
      tensors.push_back(item.isTensor() ? item.toTensor() : at::Tensor());
    }
  }
  stack.clear();
  return tensors;
}

/// A collective's result has no values until it is waited for. Any other tensor passes unchanged.
void waitForCollective(const at::Tensor& tensor) {
  if (const auto wait = c10::Dispatcher::singleton().findSchema(
          {"_c10d_functional::wait_tensor", /*overload_name=*/""})) {
    torch::jit::Stack stack = {tensor};
    wait->callBoxed(stack);
  }
}

std::string adviceOnFakeKernel(const PlannedHostCall& call) {
  return c10::str(". Correct its fake kernel, or set FUSEWIRE_DONT_FUSE=",
                  call.name.substr(call.name.rfind(':') + 1), ".");
}

}  // namespace

bool HostCaller::run(const PlannedHostCall& call) {
  // No argument needs a gradient, and an operator's own weights get none, like a model's.
  const c10::NoGradGuard withoutGradients;
  for (const MemoryId memory : call.releasedBefore) {
    memory_->release(memory);
  }
  const std::shared_ptr<const ResolvedOperator> op = resolveOperatorOf(call);
  const c10::FunctionSchema& schema = op->handle.schema();
  for (size_t position = 0; position < call.arguments.size(); ++position) {
    stack_.push_back(makeArgument(call.arguments[position], schema.arguments()[position].type()));
  }
  counters.atenCalls.add();
  hadEffects_ = hadEffects_ || call.hasEffects;
  if (timer_ != nullptr) [[unlikely]] {
    timer_->start();
  }
  op->action(stack_);
  if (timer_ != nullptr) [[unlikely]] {
    timer_->stop(&call, /*kernel=*/nullptr);
  }

  auto tensors = takeTensors(stack_);
  TORCH_CHECK(tensors.size() == call.results.size(), call.name, " returned ", tensors.size(),
              " tensors, but tracing gave it ", call.results.size(), adviceOnFakeKernel(call));
  for (size_t position = 0; position < tensors.size(); ++position) {
    const PlannedHostCall::Result& foreseen = call.results[position];
    at::Tensor& tensor = tensors[position];
    if (call.hasEffects) {
      tensor = conformed(tensor, call, foreseen.memory);
    } else if (!isAsForeseen(tensor, foreseen)) {
      misforeseen_.push_back(call.instruction);
      return false;
    }
    memory_->adopt(foreseen.memory, std::move(tensor));
  }
  for (const MemoryId memory : call.releasedAfter) {
    memory_->release(memory);
  }
  return true;
}

c10::IValue HostCaller::makeArgument(const PlannedResult& argument, const c10::TypePtr& type) {
  switch (argument.kind) {
    case PlannedResult::Kind::None:
      return {};
    case PlannedResult::Kind::Text:
      return plan_->texts[argument.index];
    case PlannedResult::Kind::Object:
      return *objects_[argument.index];
    case PlannedResult::Kind::List: {
      const bool isOptional = type->kind() == c10::TypeKind::OptionalType;
      const c10::TypePtr itemType = (isOptional ? type->containedType(0) : type)->containedType(0);
      c10::impl::GenericList list(itemType);
      for (const PlannedResult& item : argument.items) {
        list.push_back(makeArgument(item, itemType));
      }
      return list;
    }
    default:
      return maker_->makeOnce(argument, *plan_, *host_, *memory_);
  }
}

bool HostCaller::isAsForeseen(const at::Tensor& given,
                              const PlannedHostCall::Result& foreseen) const {
  const PlannedAllocation& planned = allocationOf(foreseen.memory);
  if (!given.defined() || given.sizes() != host_->sizes(planned.layout) ||
      given.strides() != host_->strides(planned.layout) || given.storage_offset() != 0) {
    return false;
  }
  if (!foreseen.quantization) {
    return given.scalar_type() == toTorch(planned.dtype) && isPlainTensor(given);
  }
  const std::optional<QuantizationParameters> parameters = findQuantization(given);
  return parameters && c10::toUnderlying(given.scalar_type()) == toTorch(planned.dtype) &&
         parameters->scale == (*host_)[*foreseen.quantization].toDouble(DType::Float64) &&
         parameters->zeroPoint == host_->integer(*foreseen.quantization + 1);
}

at::Tensor HostCaller::conformed(const at::Tensor& given, const PlannedHostCall& call,
                                 MemoryId memory) {
  const PlannedAllocation& planned = allocationOf(memory);
  const c10::IntArrayRef sizes = host_->sizes(planned.layout);
  const c10::IntArrayRef strides = host_->strides(planned.layout);
  TORCH_CHECK(
      given.defined() && given.is_cpu() && given.layout() == c10::kStrided && !given.is_nested(),
      call.name, " did not return the dense CPU tensor that tracing gave it",
      adviceOnFakeKernel(call));
  TORCH_CHECK(given.scalar_type() == toTorch(planned.dtype) && given.sizes() == sizes, call.name,
              " returned ", given.scalar_type(), given.sizes(), ", but tracing gave it ",
              toTorch(planned.dtype), sizes, adviceOnFakeKernel(call));
  if (isPlainTensor(given) && liesAs(given, sizes, strides)) {
    return given;
  }
  misforeseen_.push_back(call.instruction);
  waitForCollective(given);
  return allocateTensor(planned.dtype, planned.device, sizes, strides).copy_(given);
}

const PlannedAllocation& HostCaller::allocationOf(MemoryId memory) const {
  return plan_->allocations[memory - plan_->inputTensorCount];
}

}  // namespace fusewire
