// Running sums, products and extremes.

#include "tensorexpr/operators/reduction/scans.h"

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/common/autocast.h"
#include "tensorexpr/operators/common/tensor_options.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/reduction/rows.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

// A GPU gives each line one warp, where ATen gives a long one a block or the whole grid.
constexpr int64_t kLongestLoneLine = 2048;
constexpr int64_t kManyLines = 1024;

/// As in eager, the CPU accumulates float32 in float64.
DType scanTypeOf(DType dtype, Device device) {
  return dtype == DType::Float32 && device.isCpu() ? DType::Float64 : arithmeticType(dtype);
}

/// In the layout of the results. That copy is stored only if it transposes much.
Tensor scannedBy(Call& call) {
  const Tensor self = call.tensor("self");
  return laidOut(call.lowering(), self, self.dtype(), stridesFor(call.assume(), self.sizes()));
}

Tensor runningTotal(Call& call, Reducer reducer, DType dtype) {
  const Tensor self = scannedBy(call);
  const TensorType type = contiguousLike(call.assume(), self, scanTypeOf(dtype, self.device()));
  const Tensor wide =
      scanOf(call.lowering(), type, call.dim("dim", self.rank()), reducer, elementsAs(dtype, self));
  return converted(call.lowering(), wide, dtype);
}

Lower runningTotals(Reducer reducer) {
  return widenedByCudaAutocast([reducer](Call& call) {
    const DType given = call.tensor("self").dtype();
    const DType dtype = call.dtype("dtype").value_or(isFloat(given) ? given : DType::Int64);
    refuseUnless(dtype != DType::Bool, "it does not give bool");
    refuseUnless(!call.isInPlace() || !call.has("dtype") || dtype == given, "the dtypes differ");
    return runningTotal(call, reducer, dtype);
  });
}

Value logCumSumExp(Call& call) {
  const DType dtype = call.tensor("self").dtype();
  refuseUnless(isFloat(dtype), "it takes only floats");
  return runningTotal(call, Reducer::LogAddExp, dtype);
}

/// The last tie or NaN wins.
Lower runningExtreme(Reducer reducer) {
  return [reducer](Call& call) {
    Lowering& lowering = call.lowering();
    const Tensor self = scannedBy(call);
    const int64_t dim = call.dim("dim", self.rank());
    const Formula value = elementsOf(self);
    const TensorType type = contiguousLike(call.assume(), self, arithmeticType(self.dtype()));
    const Tensor extremes = scanOf(lowering, type, dim, reducer, value);

    const auto positionIfLeading = [&](const Exprs& indices) {
      const Expr position = cast(DType::Int64, indices.empty() ? indexConstant(0) : indices[dim]);
      const Expr x = value(indices);
      return select(eq(x, extremes.at(indices)) | isNan(x), position, 0);
    };
    const Tensor positions = scanOf(lowering, contiguousLike(call.assume(), self, DType::Int64),
                                    dim, Reducer::Max, positionIfLeading);
    return Value::List{converted(lowering, extremes, self.dtype()), positions};
  };
}

}  // namespace

Tensor scanOf(Lowering& lowering, TensorType type, int64_t dim, Reducer reducer,
              const Formula& value) {
  if (!type.device.isCpu() && !type.sizes.empty()) {
    const Expr& length = type.sizes[dim];
    const Expr fillsGpu = ge(product(type.sizes), length * kManyLines);
    refuseUnless(lowering.assume().holds(le(length, kLongestLoneLine) | fillsGpu),
                 "ATen scans a few long lines faster");
  }
  const DType dtype = type.dtype;
  return lowering.scanOrSort(std::move(type), dim, [&](const Exprs& indices) {
    return Reduction{reducer, {cast(dtype, value(indices))}};
  });
}

Operators scanOperators() {
  return {
      {"aten::cummax", runningExtreme(Reducer::Max)},
      {"aten::cummin", runningExtreme(Reducer::Min)},
      {"aten::cumprod", runningTotals(Reducer::Product)},
      {"aten::cumsum", runningTotals(Reducer::Sum)},
      {"aten::logcumsumexp", logCumSumExp},
  };
}

}  // namespace fusewire
