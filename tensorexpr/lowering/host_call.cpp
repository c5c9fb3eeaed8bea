#include "tensorexpr/lowering/host_call.h"

#include <algorithm>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

constexpr const char* kOnlyOnCpu = "only the CPU has it as a step of a plan";

/// Refuses what the host cannot make for the operator.
void collectPassedTensors(const Value& argument, std::vector<Tensor>& tensors) {
  if (argument.is<Value::List>()) {
    for (const Value& item : argument.as<Value::List>()) {
      collectPassedTensors(item, tensors);
    }
  } else if (argument.is<Device>()) {
    refuseUnless(argument.as<Device>().isCpu(), kOnlyOnCpu);
  } else if (argument.is<Value::Quantized>()) {
    collectPassedTensors(argument.as<Value::Quantized>().integers, tensors);
  } else if (!argument.is<Value::None>() && !argument.is<Expr>() && !argument.is<std::string>() &&
             !argument.is<Value::PackedWeights>()) {
    const Tensor& tensor = tensors.emplace_back(argument.as<Tensor>());
    refuseUnless(tensor.device().isCpu(), kOnlyOnCpu);
    refuseUnless(!tensor.isWrappedNumber(), "an argument is a number in a tensor");
  }
}

void expose(Storage& storage, bool hasEffects) {
  // The write to an input comes after the call, and so does no harm to one that only reads it.
  storage.isExposed = storage.isExposed || hasEffects || !storage.input;
  if (hasEffects && !storage.input) {
    storage.hostValue = Expr();
  }
}

}  // namespace

std::vector<Tensor> passedTensors(const CalledOperator& called) {
  std::vector<Tensor> passed;
  collectPassedTensors(called.arguments, passed);
  return passed;
}

Value::List callFromHost(Lowering& lowering, CalledOperator called) {
  const std::vector<Tensor> passed = passedTensors(called);
  refuseUnless(!lowering.isEnclosed(), "no loop of a plan calls such an operator");
  const GlobalState& state = lowering.globalState();
  refuseUnless(!state.cpuAutocast && !state.cudaAutocast,
               "the operator may have an autocast rule of its own");
  const auto isPending = [](const Tensor& input) { return input.storage().written.has_value(); };
  if (std::ranges::any_of(lowering.writtenInputs_, isPending)) {
    throw GraphBreak("the writes to inputs must come before it");
  }
  if (!called.hasEffects) {
    lowering.requireRestartable();
  }

  for (const Tensor& tensor : passed) {
    expose(tensor.storage(), called.hasEffects);
  }
  HostCall call{.hasEffects = called.hasEffects};
  Value::List results;
  for (const auto& [type, quantization] : called.results) {
    call.results.push_back("r" + std::to_string(lowering.controls_.size()) + "_" +
                           std::to_string(results.size()));
    const Tensor result(std::make_shared<Storage>(
        Storage{.layout = {type.sizes, type.strides, indexConstant(0)},
                .contents = {call.results.back(), type.dtype, type.strides},
                .firstStage = lowering.stages_.size(),
                .isExposed = called.hasEffects}));
    results.push_back(quantization
                          ? Value::Quantized{result, quantization->scale, quantization->zeroPoint}
                          : Value(result));
  }
  call.called = std::make_shared<const CalledOperator>(std::move(called));
  lowering.addControl(std::move(call));
  return results;
}

}  // namespace fusewire
