// The rows and columns of the elements in a triangular part of a matrix.

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/common/tensor_options.h"
#include "tensorexpr/operators/indexing/families.h"
#include "tensorexpr/operators/indexing/segments.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// No product of two such numbers overflows.
constexpr int64_t kMaxSide = 1 << 24;

/// The elements of the first `rows` rows that are on or below the main diagonal.
Expr countUpToMainDiagonal(const Expr& rows, const Expr& columns) {
  const Expr growing = minOf(rows, columns);
  return floorDiv(growing * (growing + 1), 2) + (rows - growing) * columns;
}

/// Likewise for another `diagonal`.
Expr countUpTo(const Expr& diagonal, const Expr& rows, const Expr& columns) {
  return countUpToMainDiagonal(maxOf(rows + diagonal, 0), columns) -
         countUpToMainDiagonal(maxOf(diagonal, 0), columns);
}

Lower triangleIndices(bool isUpper) {
  return [isUpper](Call& call) {
    Assumptions& assume = call.assume();
    const TensorType requested = requestedType(call, DType::Int64);
    refuseUnless(requested.device.isCpu(), "only the CPU compiles it");
    refuseUnless(requested.dtype == DType::Int64 || requested.dtype == DType::Int32,
                 "the dtype is neither int32 nor int64");
    const Expr rows = call.size("row");
    const Expr columns = call.size("col");
    const Expr diagonal = call.size("offset");
    const auto isWithin = [&](const Expr& number, int64_t least) {
      return assume.holds(ge(number, least) & le(number, kMaxSide));
    };
    refuseUnless(isWithin(rows, 1) && isWithin(columns, 1) && isWithin(diagonal, -kMaxSide),
                 "an argument is out of range");

    const auto countBefore = [&](const Expr& row) {
      return isUpper ? row * columns - countUpTo(diagonal - 1, row, columns)
                     : countUpTo(diagonal, row, columns);
    };
    // The bound lets algebra divide by it.
    const Expr pairs = maxOf(countBefore(rows), 0);
    refuseManyShortRows(assume, maxOf(pairs, rows), pairs * 2);
    const Tensor starts =
        call.lowering().compute(cpuType(assume, DType::Int64, {rows}),
                                [&](const Exprs& row) { return countBefore(row.front()); });
    const Segments segments(call.lowering(), rows, pairs,
                            [&](const Exprs& row) { return starts.at(row); });
    const auto element = [&](const Exprs& at) {
      const Expr row = segments.numbers().at({at[1]});
      const Expr step = cast(DType::Int64, at[1]) - segments.startOf(segments.numberAt(at[1]));
      const Expr column = isUpper ? step + maxOf(row + cast(DType::Int64, diagonal), 0) : step;
      return select(eq(at[0], 0), row, column);
    };
    return call.lowering().compute(cpuType(assume, requested.dtype, {indexConstant(2), pairs}),
                                   element);
  };
}

}  // namespace

Operators triangleIndexOperators() {
  return {
      {"aten::tril_indices", triangleIndices(/*isUpper=*/false)},
      {"aten::triu_indices", triangleIndices(/*isUpper=*/true)},
  };
}

}  // namespace fusewire
