// Choosing each element from one of two operands. Nothing is widened, since nothing is computed.

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// The operands are a condition and the two sides, which have the result's dtype.
Tensor choose(Lowering& lowering, const std::vector<Tensor>& operands, const Exprs& sizes,
              Exprs strides) {
  refuseUnless(operands[0].dtype() == DType::Bool, "the condition is not a bool tensor");
  const auto element = [&](const Exprs& indices) {
    Exprs elements;
    for (const Tensor& operand : operands) {
      elements.push_back(readBroadcast(lowering.assume(), operand, sizes, indices));
    }
    return apply(Op::Select, std::move(elements));
  };
  return lowering.compute({operands[1].dtype(), commonDevice(operands), sizes, std::move(strides)},
                          element);
}

Tensor asSide(Lowering& lowering, const Value& side, DType dtype) {
  if (side.is<Expr>()) {
    return asOperand(checkedCast(lowering.assume(), dtype, side.as<Expr>()));
  }
  return converted(lowering, side.as<Tensor>(), dtype);
}

Value where(Call& call) {
  Lowering& lowering = call.lowering();
  const Value::List sides = {call.get("self"), call.get("other")};
  const DType dtype = resultType(sides, lowering.globalState().defaultFloat);
  std::vector<Tensor> operands = {call.tensor("condition")};
  // Only here does eager let a number overflow to infinity.
  const bool saturates = isReducedFloat(dtype) && operands[0].device().isCpu();
  for (const Value& side : sides) {
    operands.push_back(asSide(lowering, saturates ? asOperand(side) : side, dtype));
  }
  const Exprs sizes = broadcastSizes(call.assume(), operands);
  const std::vector<Layout> layouts = {operands[0].layout(), operands[1].layout(),
                                       operands[2].layout()};
  return choose(lowering, operands, sizes, elementwiseStrides(call.assume(), sizes, layouts));
}

/// Eager reads a tensor's value as a number, which must fit the dtype like any other.
Tensor fillValue(Lowering& lowering, const Value& value, const Tensor& self) {
  if (value.is<Tensor>()) {
    const auto& tensor = value.as<Tensor>();
    refuseUnless(tensor.rank() == 0, "the value is not a 0-dim tensor");
    refuseUnless(tensor.device().isCpu() || tensor.device() == self.device(),
                 "the value is on another device");
    if (tensor.dtype() != self.dtype()) {
      refuseUnless(tensor.device().isCpu(), "the value may overflow the dtype");
      const DType numberType = isFloat(tensor.dtype()) ? DType::Float64 : DType::Int64;
      lowering.check(tensor.device(), {}, [&](const Exprs& indices) {
        return fitsIn(self.dtype(), cast(numberType, tensor.at(indices)));
      });
    }
  }
  return asSide(lowering, value, self.dtype());
}

Value maskedFill(Call& call) {
  const Tensor self = call.tensor("self");
  const Tensor mask = call.tensor("mask");
  refuseUnless(mask.device() == self.device(), "the mask is on another device");
  const std::vector<Tensor> operands = {mask, fillValue(call.lowering(), call.get("value"), self),
                                        self};
  const Exprs sizes = broadcastSizes(call.assume(), operands);
  return choose(call.lowering(), operands, sizes, stridesFor(call.assume(), sizes));
}

}  // namespace

Operators selectionOperators() {
  return {
      {"aten::where", where},
      {"aten::masked_fill", maskedFill},
  };
}

}  // namespace fusewire
