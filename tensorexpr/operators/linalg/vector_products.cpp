// Products of vectors that need no library.

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/reduction/sums.h"
#include "tensorexpr/operators/view/reshapes.h"
#include "tensorexpr/operators/view/slices.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// The first two arguments, for an operator that neither promotes them nor follows autocast here.
std::vector<Tensor> matchingOperands(Call& call) {
  const Tensor a = call.get(size_t{0}).as<Tensor>();
  const Tensor b = call.get(1).as<Tensor>();
  refuseUnless(a.dtype() == b.dtype() && a.device() == b.device(),
               "the operands differ in dtype or device");
  refuseUnless(!call.lowering().globalState().autocasts(a.device()),
               "autocast may change its dtype");
  return {a, b};
}

Value outer(Call& call) {
  const Tensor rows = call.tensor("self");
  const Tensor columns = call.tensor("vec2");
  refuseUnless(rows.rank() == 1 && columns.rank() == 1, "the operands are not vectors");
  const Tensor column = reshaped(call.lowering(), rows, {rows.numel(), indexConstant(1)});
  return Composer(call.lowering())("mul", column, columns);
}

Value cross(Call& call) {
  Assumptions& assume = call.assume();
  const std::vector<Tensor> operands = matchingOperands(call);
  const DType dtype = operands[0].dtype();
  refuseUnless(dtype != DType::Bool, "it does not take bool");
  refuseUnless(operands[0].rank() == operands[1].rank(), "the operands differ in rank");
  refuseUnless(call.has("dim"), "eager warns that it has to choose the dimension");
  const int64_t dim = existingDim(call, operands[0]);
  for (const Tensor& operand : operands) {
    refuseUnless(assume.holds(eq(operand.sizes()[dim], 3)),
                 "a vector does not have three elements");
  }

  Exprs sizes = broadcastSizes(assume, operands);
  sizes[dim] = indexConstant(3);
  const auto component = [&](const Tensor& operand, Exprs indices, int64_t ahead) {
    indices[dim] = floorMod(indices[dim] + ahead, 3);
    return cast(arithmeticType(dtype), readBroadcast(assume, operand, sizes, indices));
  };
  const auto element = [&](const Exprs& at) {
    const Expr left = component(operands[0], at, 1);
    const Expr right = component(operands[1], at, 2);
    const Expr against = component(operands[0], at, 2) * component(operands[1], at, 1);
    // Eager's kernels are compiled with fused multiply-adds, which reduced floats cannot use.
    return isReducedFloat(dtype) ? roundedTo(dtype, left * right) - roundedTo(dtype, against)
                                 : multiplyAdd(left, right, -against);
  };
  return call.lowering().compute({dtype, operands[0].device(), sizes, stridesFor(assume, sizes)},
                                 element);
}

Value vecdot(Call& call) {
  const Composer aten(call.lowering());
  const std::vector<Tensor> operands = matchingOperands(call);
  refuseUnless(isFloat(operands[0].dtype()), "it takes only floats");
  if (operands[0].rank() == 1 && operands[1].rank() == 1) {
    call.dim("dim", 1);
    return aten("dot", operands[0], operands[1]);
  }
  const Tensor products = aten("mul", operands[0], operands[1]);
  return sumOf(Rows(call, products), products);
}

}  // namespace

Operators vectorProductOperators() {
  return {
      {"aten::outer", outer},          {"aten::ger", outer},
      {"aten::cross", cross},          {"aten::linalg_cross", cross},
      {"aten::linalg_vecdot", vecdot},
  };
}

}  // namespace fusewire
