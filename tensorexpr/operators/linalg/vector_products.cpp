// Products of vectors.

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/reduction/sums.h"
#include "tensorexpr/operators/view/reshapes.h"
#include "tensorexpr/operators/view/slices.h"
#include "tensorexpr/operators/view/views.h"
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

/// `beta * self + alpha * outer(vec1, vec2)`, in which a `beta` of 0 ignores `self`, NaN and all.
Value addedOuterProduct(Call& call) {
  Assumptions& assume = call.assume();
  const Tensor self = call.tensor("self");
  const Tensor rows = matchingOperands(call)[1];
  const Tensor columns = call.tensor("vec2");
  refuseUnless(!call.isInPlace(), "eager has other rules for the in-place form");
  refuseUnless(columns.dtype() == self.dtype() && !isReducedFloat(self.dtype()),
               "eager's kernels promote or round it in other ways");
  refuseUnless(rows.rank() == 1 && columns.rank() == 1, "the operands are not vectors");
  const Elementwise op(
      call.lowering(), Promotion::FloatOnly,
      {expanded(assume, self, {rows.numel(), columns.numel()}),
       reshaped(call.lowering(), rows, {rows.numel(), indexConstant(1)}), columns});
  const Expr alpha = op.parameter(call.scalar("alpha"));
  const Expr beta = op.parameter(call.scalar("beta"));
  const bool addsSelf = assume.holds(ne(beta, 0));
  return op.compute([&](const Expr& addend, const Expr& row, const Expr& column) {
    const Expr product = times(row, alpha) * column;
    return addsSelf ? times(addend, beta) + product : product;
  });
}

/// Between the rows of two matrices. With a row's squared norm and a 1 as further features, one
/// product gives all the squares.
Value euclideanDistances(Call& call) {
  const Composer aten(call.lowering());
  const std::vector<Tensor> operands = matchingOperands(call);
  const Expr last = indexConstant(-1);
  refuseUnless(isFloat(operands[0].dtype()) && operands[0].rank() >= 2 && operands[1].rank() >= 2,
               "the operands are not matrices of floats");
  const auto normAndOne = [&](const Tensor& rows) {
    const Tensor squares = aten("mul", rows, rows);
    const Tensor norms = sumOf(Rows(call.lowering(), squares, {rows.rank() - 1}, true), squares);
    return std::pair(norms, aten("ones_like", norms));
  };
  const auto joined = [&](const Value::List& parts) {
    return aten.call("cat", {{"tensors", parts}, {"dim", last}});
  };
  const auto [leftNorms, leftOnes] = normAndOne(operands[0]);
  const auto [rightNorms, rightOnes] = normAndOne(operands[1]);
  const Tensor left = joined({aten("mul", operands[0], indexConstant(-2)), leftNorms, leftOnes});
  const Tensor right = joined({operands[1], rightOnes, rightNorms});
  const Tensor squares =
      aten("matmul", left, transposed(right, right.rank() - 2, right.rank() - 1));
  return aten("sqrt", aten.call("clamp_min", {{"self", squares}, {"min", indexConstant(0)}}));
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
      {"aten::outer", outer},
      {"aten::ger", outer},
      {"aten::cross", cross},
      {"aten::linalg_cross", cross},
      {"aten::linalg_vecdot", vecdot},
      {"aten::addr", addedOuterProduct},
      {"aten::_euclidean_dist", euclideanDistances},
  };
}

}  // namespace fusewire
