// Operators that sum exponentials.

#include "tensorexpr/operators/reduction/softmax.h"

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/common/autocast.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/operators/common/tensor_options.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/reduction/rows.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Each row's sum of `exp(x - shift)`, with a shift that keeps it from overflowing.
///
/// The sum is 0 for a row of -infinity alone, and NaN for one that holds NaN or +infinity.
struct Exponentials {
  Exponentials(const Rows& rows, const Tensor& self, DType dtype)
      : value(elementsAs(dtype, self)),
        shift(rows.reduce(arithmeticType(dtype), Reducer::Largest, value)),
        sum(rows.reduce(shift.dtype(), [&](const Exprs& element, const Exprs& row) {
          return reductionAt(element, row);
        })) {}

  Reduction reductionAt(const Exprs& element, const Exprs& row) const {
    return {Reducer::Exponentials, {value(element), shift.at(row)}};
  }

  Formula value;
  Tensor shift;
  Tensor sum;
};

Rows rowsAlong(Lowering& lowering, const Tensor& self, int64_t dim, DType dtype) {
  refuseUnless(isFloat(dtype), "it takes only floats");
  Rows rows(lowering, self, {dim}, /*keepsDims=*/false);
  // Vectors then run across the rows, so a short loop wastes no lanes.
  rows.setFewTerms(dim + 1 < self.rank() && !self.sizes().back().is(1) ? FewTerms::Loop
                                                                       : FewTerms::Unroll);
  return rows;
}

/// Each exponential, times `scaleFor` the sum of its row.
Tensor scaledExponentials(Lowering& lowering, const Tensor& self, int64_t dim, DType dtype,
                          Expr (*scaleFor)(const Expr& sum)) {
  const Rows rows = rowsAlong(lowering, self, dim, dtype);
  const Exponentials exponentials(rows, self, dtype);
  const Tensor scale = rows.compute(
      arithmeticType(dtype), [&](const Exprs& row) { return scaleFor(exponentials.sum.at(row)); });
  const auto probability = [&](const Exprs& element) {
    // The sum's own term, so that a schedule can keep it and need not compute it again.
    const Exprs row = rows.rowOf(element);
    return exponentials.reductionAt(element, row).term() * scale.at(row);
  };
  return lowering.compute(contiguousLike(lowering.assume(), self, dtype), probability);
}

Tensor softmax(Lowering& lowering, const Tensor& self, int64_t dim, DType dtype) {
  return scaledExponentials(lowering, self, dim, dtype, [](const Expr& sum) { return 1 / sum; });
}

Tensor safeSoftmax(Lowering& lowering, const Tensor& self, int64_t dim, DType dtype) {
  refuseUnless(promoteTypes(self.dtype(), dtype) == dtype, "narrowing may give -infinity");
  return scaledExponentials(lowering, self, dim, dtype,
                            [](const Expr& sum) { return select(eq(sum, 0), 0, 1 / sum); });
}

DType requestedDType(Call& call, const Tensor& self) {
  if (call.has("half_to_float") && call.flag("half_to_float")) {
    refuseUnless(self.dtype() == DType::Float16 && !self.device().isCpu(),
                 "only float16 on a GPU is widened");
    return DType::Float32;
  }
  return call.dtype("dtype").value_or(self.dtype());
}

Lower alongDim(decltype(&softmax) function) {
  return [function](Call& call) {
    const Tensor self = call.tensor("self");
    const int64_t dim = call.dim("dim", self.rank());
    return function(call.lowering(), self, dim, requestedDType(call, self));
  };
}

Value logSumExp(Call& call) {
  const Tensor self = call.tensor("self");
  refuseUnless(!call.integers("dim").empty(), "it names no dimension");
  const DType dtype =
      isFloat(self.dtype()) ? self.dtype() : call.lowering().globalState().defaultFloat;
  const Rows rows(call, self);
  const Exponentials exponentials(rows, self, dtype);
  // The sum cannot tell +infinity from NaN.
  const Tensor highest = rows.reduce(arithmeticType(dtype), Reducer::Max, exponentials.value);
  return rows.compute(dtype, [&](const Exprs& row) {
    const Expr result = apply(Op::Log, {exponentials.sum.at(row)}) + exponentials.shift.at(row);
    return select(eq(highest.at(row), kInfinity), kInfinity, result);
  });
}

}  // namespace

Tensor logSoftmax(Lowering& lowering, const Tensor& self, int64_t dim, DType dtype) {
  const Rows rows = rowsAlong(lowering, self, dim, dtype);
  const Exponentials exponentials(rows, self, dtype);
  const Tensor logOfSum = rows.compute(arithmeticType(dtype), [&](const Exprs& row) {
    return apply(Op::Log, {exponentials.sum.at(row)});
  });
  const auto logProbability = [&](const Exprs& element) {
    // Added to a large shift first, the logarithm would be rounded away.
    const Exprs row = rows.rowOf(element);
    return (exponentials.value(element) - exponentials.shift.at(row)) - logOfSum.at(row);
  };
  return lowering.compute(contiguousLike(lowering.assume(), self, dtype), logProbability);
}

Operators softmaxOperators() {
  return {
      {"aten::softmax", widenedByCudaAutocast(alongDim(softmax))},
      {"aten::log_softmax", widenedByCudaAutocast(alongDim(logSoftmax))},
      {"aten::_softmax", alongDim(softmax)},
      {"aten::_log_softmax", alongDim(logSoftmax)},
      {"aten::_safe_softmax", widenedByCudaAutocast(alongDim(safeSoftmax))},
      {"aten::logsumexp", widenedByCudaAutocast(logSumExp)},
  };
}

}  // namespace fusewire
