// Weight normalisation.

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/reduction/rows.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// The weights, and the norms of their directions.
Value weightsAndNorms(Call& call) {
  Lowering& lowering = call.lowering();
  Assumptions& assume = call.assume();
  const Tensor directions = call.tensor("v");
  const Tensor lengths = call.tensor("g");
  const DType dtype = directions.dtype();
  const int64_t kept = call.integer("dim");
  refuseUnless(isFloat(dtype) && !isReducedFloat(dtype), "it takes only float32 and float64");
  refuseUnless(lengths.dtype() == dtype && lengths.device() == directions.device(),
               "the operands differ in dtype or device");
  refuseUnless(directions.rank() > 0 && (kept == 0 || kept == directions.rank() - 1),
               "the dimension is neither the first nor the last");
  refuseUnless(!hasNoElements(assume, directions.sizes()) &&
                   isContiguous(assume, directions.layout()) &&
                   isContiguous(assume, lengths.layout()),
               "an operand is empty or not contiguous");

  std::vector<int64_t> others = dimsBetween(0, directions.rank());
  std::erase(others, kept);
  const Rows rows(lowering, directions, others, /*keepsDims=*/true);
  const Tensor squares = rows.reduce(dtype, Reducer::Sum, [&](const Exprs& element) {
    return directions.at(element) * directions.at(element);
  });
  refuseUnless(sizesMatch(assume, lengths.sizes(), squares.sizes()),
               "the lengths have the wrong sizes");
  const Tensor norms =
      lowering.compute({dtype, lengths.device(), lengths.sizes(), lengths.strides()},
                       [&](const Exprs& row) { return apply(Op::Sqrt, {squares.at(row)}); });
  const Tensor factors =
      rows.compute(dtype, [&](const Exprs& row) { return lengths.at(row) / norms.at(row); });
  const Exprs& sizes = directions.sizes();
  const Tensor weights = lowering.compute(
      {dtype, directions.device(), sizes, stridesFor(assume, sizes)}, [&](const Exprs& element) {
        return directions.at(element) * factors.at(rows.rowOf(element));
      });
  return Value::List{weights, norms};
}

}  // namespace

Operators weightNormOperators() {
  return {{"aten::_weight_norm_interface", weightsAndNorms}};
}

}  // namespace fusewire
