#include "tensorexpr/operators/linalg/library_calls.h"

#include "tensorexpr/operators/common/memory_format.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {

Tensor autocastOperand(Call& call, std::string_view name) {
  Tensor operand = call.tensor(name);
  const GlobalState& globalState = call.lowering().globalState();
  const bool isCpu = operand.device().isCpu();
  if (!globalState.autocasts(operand.device()) || !isFloat(operand.dtype()) ||
      operand.dtype() == DType::Float64) {
    return operand;
  }
  const DType dtype = isCpu ? globalState.cpuAutocastType : globalState.cudaAutocastType;
  refuseUnless(isReducedFloat(dtype), "autocast has an unsupported dtype");
  return converted(call.lowering(), operand, dtype);
}

void checkTypes(const MatmulOperands& inputs) {
  const Tensor& source = inputs.source;
  refuseUnless(isFloat(source.dtype()), "it takes only floats");
  for (const Tensor& each : {source, inputs.weights, inputs.bias.value_or(source)}) {
    refuseUnless(each.dtype() == source.dtype() && each.device() == source.device(),
                 "the operands differ in dtype or device");
  }
}

void refuseEmpty(Assumptions& assume, const MatmulOperands& inputs) {
  for (const Tensor& each : {inputs.source, inputs.weights, inputs.bias.value_or(inputs.source)}) {
    refuseUnless(!hasNoElements(assume, each.sizes()), "an operand is empty");
  }
}

MatmulOperands matmulOperandsOf(Call& call, std::string_view source, std::string_view weights) {
  MatmulOperands inputs{autocastOperand(call, source), autocastOperand(call, weights)};
  if (call.has("bias")) {
    inputs.bias = autocastOperand(call, "bias");
  }
  checkTypes(inputs);
  return inputs;
}

Library libraryFor(const Lowering& lowering, const Tensor& source) {
  const bool suits = source.device().isCpu() && source.dtype() != DType::Float64;
  return suits && lowering.globalState().usesOneDnn ? Library::OneDnn : Library::Aten;
}

DType workingType(const Lowering& lowering, Library library, const Tensor& source) {
  const bool isNative = source.dtype() == DType::BFloat16 && lowering.globalState().cpuHasBFloat16;
  return library == Library::Aten || isNative ? source.dtype() : DType::Float32;
}

Tensor laidOut(Lowering& lowering, const Tensor& self, DType dtype, Exprs strides) {
  return lowering.compute({dtype, self.device(), self.sizes(), std::move(strides)},
                          [&](const Exprs& indices) { return self.at(indices); });
}

}  // namespace fusewire
