#include "tensorexpr/operators/linalg/matmul_operands.h"

#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {

std::vector<Tensor> MatmulOperands::all() const {
  return bias ? std::vector{source, weights, *bias} : std::vector{source, weights};
}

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
  // Scripted code has such casts spelled out.
  refuseUnless(operand.dtype() == dtype || !call.resultUses().areDifferentiated,
               "its derivative rule would miss autocast's conversion");
  return converted(call.lowering(), operand, dtype);
}

void checkTypes(const MatmulOperands& inputs, Factors factors) {
  const Tensor& source = inputs.source;
  const bool takesIntegers = factors == Factors::AlsoCpuIntegers && source.device().isCpu();
  refuseUnless(isFloat(source.dtype()) || (takesIntegers && isInteger(source.dtype())),
               "it does not take this dtype");
  for (const Tensor& each : inputs.all()) {
    refuseUnless(each.dtype() == source.dtype() && each.device() == source.device(),
                 "the operands differ in dtype or device");
  }
}

void refuseEmpty(Assumptions& assume, const MatmulOperands& inputs) {
  for (const Tensor& each : inputs.all()) {
    refuseUnless(!hasNoElements(assume, each.sizes()), "an operand is empty");
  }
}

MatmulOperands matmulOperandsOf(Call& call, std::string_view source, std::string_view weights,
                                Factors factors) {
  MatmulOperands inputs{autocastOperand(call, source), autocastOperand(call, weights)};
  if (call.has("bias")) {
    inputs.bias = autocastOperand(call, "bias");
  }
  checkTypes(inputs, factors);
  return inputs;
}

}  // namespace fusewire
