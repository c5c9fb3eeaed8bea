// Norms of vectors, and the distances that are made of them.

#include <array>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/common/autocast.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/reduction/sums.h"
#include "tensorexpr/operators/view/views.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// The norm of each row, in the dtype of `value`. `order` is a `Float64`.
Tensor wideNorm(const Rows& rows, DType mathType, const Formula& value, const Expr& order) {
  const auto isOrder = [&](double number) { return rows.assume().holds(eq(order, number)); };
  const auto magnitude = [&](const Exprs& element) { return absolute(value(element)); };
  if (isOrder(0)) {
    return sumOf(rows, mathType, [&](const Exprs& element) { return ne(value(element), 0); });
  }
  if (isOrder(kInfinity) || isOrder(-kInfinity)) {
    return rows.reduce(mathType, isOrder(kInfinity) ? Reducer::Max : Reducer::Min, magnitude);
  }
  // Eager takes no power of a lone element, which could overflow.
  if (isOrder(1) || rows.assume().holds(eq(rows.length(), 1))) {
    return sumOf(rows, mathType, magnitude);
  }
  if (isOrder(2)) {
    const Tensor sum = sumOf(rows, mathType,
                             [&](const Exprs& element) { return value(element) * value(element); });
    return rows.compute(mathType, [&](const Exprs& row) { return apply(Op::Sqrt, {sum.at(row)}); });
  }
  const Expr exponent = cast(mathType, order);
  const Tensor sum = sumOf(rows, mathType, [&](const Exprs& element) {
    return apply(Op::Pow, {magnitude(element), exponent});
  });
  return rows.compute(
      mathType, [&](const Exprs& row) { return apply(Op::Pow, {sum.at(row), 1 / exponent}); });
}

Tensor normOf(const Rows& rows, const Tensor& self, const Expr& number, DType dtype) {
  refuseUnless(isFloat(self.dtype()), "it takes only floats");
  refuseUnless(promoteTypes(self.dtype(), dtype) == dtype,
               "the dtype is narrower than the input's");
  const Expr order = cast(DType::Float64, number);
  refuseUnless(!rows.areEmpty() || rows.assume().holds(ge(order, 0) & lt(order, kInfinity)),
               "an empty row has no norm of this order");
  const Tensor norm = wideNorm(rows, arithmeticType(dtype), elementsAs(dtype, self), order);
  return converted(rows.lowering(), norm, dtype);
}

Tensor normOfOrder(Call& call, const Expr& order) {
  const Tensor self = call.tensor("self");
  return normOf(Rows(call, self), self, order, call.dtype("dtype").value_or(self.dtype()));
}

/// For an operator that takes the order, 2 by default, in the argument `name`.
Lower vectorNorm(std::string_view name) {
  return [name](Call& call) {
    return normOfOrder(call, call.has(name) ? call.scalar(name) : floatNumber(2));
  };
}

/// The extreme among the sums of magnitudes: of columns for an order of 1 or -1, and of rows for an
/// infinite one.
Tensor extremeSumOfMatrix(Call& call) {
  Lowering& lowering = call.lowering();
  const Tensor self = call.tensor("self");
  const Expr order = cast(DType::Float64, call.scalar("ord"));
  const bool sumsRows = call.assume().holds(eq(absolute(order), kInfinity));
  refuseUnless(sumsRows || call.assume().holds(eq(absolute(order), 1)), "it needs singular values");
  const std::vector<int64_t> dims =
      call.has("dim") ? distinctDims(call, "dim", self.rank()) : dimsBetween(0, 2);

  const Rows lines(lowering, self, {dims[sumsRows ? 1 : 0]}, /*keepsDims=*/true);
  const Tensor sums =
      normOf(lines, self, floatNumber(1), call.dtype("dtype").value_or(self.dtype()));
  const Value::List both = {indexConstant(dims[0]), indexConstant(dims[1])};
  return Composer(lowering).call(call.assume().holds(gt(order, 0)) ? "amax" : "amin",
                                 {{"self", sums}, {"dim", both}, {"keepdim", call.get("keepdim")}});
}

Value vectorOrMatrixNorm(Call& call) {
  if (!call.has("ord") && !call.has("dim")) {
    return normOfOrder(call, floatNumber(2));
  }
  const int64_t dimCount =
      call.has("dim") ? std::ssize(call.integers("dim")) : call.tensor("self").rank();
  if (!call.has("ord")) {
    refuseUnless(dimCount == 1 || dimCount == 2, "it takes vectors or matrices");
    return normOfOrder(call, floatNumber(2));
  }
  if (call.get("ord").is<std::string>()) {
    refuseUnless(dimCount == 2 && call.text("ord") == "fro", "it is no Frobenius norm");
    return normOfOrder(call, floatNumber(2));
  }
  refuseUnless(dimCount == 1 || dimCount == 2, "it takes vectors or matrices");
  return dimCount == 1 ? normOfOrder(call, call.scalar("ord")) : extremeSumOfMatrix(call);
}

Value distance(Call& call) {
  const Composer aten(call.lowering());
  const Tensor difference = aten("sub", call.tensor("self"), call.tensor("other"));
  return normOf(Rows::whole(call.lowering(), difference), difference, call.scalar("p"),
                difference.dtype());
}

Value pairwiseDistance(Call& call) {
  const Composer aten(call.lowering());
  const Tensor difference =
      aten("add", aten("sub", call.tensor("x1"), call.tensor("x2")), call.scalar("eps"));
  const Rows rows(call.lowering(), difference, {wrapDim(-1, difference.rank())}, keepsDims(call));
  return normOf(rows, difference, call.scalar("p"), difference.dtype());
}

/// Between each row of `x1` and each of `x2`.
Value distancesBetweenRows(Call& call) {
  Assumptions& assume = call.assume();
  const Tensor first = call.tensor("x1");
  const Tensor second = call.tensor("x2");
  refuseUnless(first.dtype() == second.dtype() && first.device() == second.device() &&
                   (first.dtype() == DType::Float32 || first.dtype() == DType::Float64),
               "the operands are not both float32 or both float64, on one device");
  refuseUnless(!call.lowering().globalState().autocasts(first.device()), "autocast is on");
  refuseUnless(first.rank() >= 2 && second.rank() >= 2 &&
                   assume.match(first.sizes().back(), second.sizes().back()),
               "the operands are not rows of one length");
  const Tensor left = unsqueezed(first, first.rank() - 1);
  const Tensor right = unsqueezed(second, second.rank() - 2);
  const Exprs sizes = broadcastSizes(assume, std::array{left, right});
  refuseUnless(!hasNoElements(assume, sizes), "an operand is empty");
  const Expr order = cast(DType::Float64, call.scalar("p"));
  refuseUnless(assume.holds(gt(order, 0) & lt(order, kInfinity)),
               "the order is not positive and finite");

  // By default, eager takes a product for more rows than this.
  constexpr int64_t kFewRows = 25;
  enum Mode : uint8_t { BySize, AlwaysProduct, NeverProduct };
  const int64_t mode = call.has("compute_mode") ? call.integer("compute_mode") : int64_t{BySize};
  refuseUnless(mode >= BySize && mode <= NeverProduct, "the mode is unknown");
  const Expr hasManyRows = gt(sizes.end()[-3], kFewRows) | gt(sizes.end()[-2], kFewRows);
  if (assume.holds(eq(order, 2)) &&
      (mode == AlwaysProduct || (mode == BySize && assume.holds(hasManyRows)))) {
    return Composer(call.lowering()).call("_euclidean_dist", {{"x1", first}, {"x2", second}});
  }
  const Rows rows(call.lowering(), first.device(), sizes, {std::ssize(sizes) - 1},
                  /*keepsDims=*/false);
  const auto difference = [&](const Exprs& at) {
    return readBroadcast(assume, left, sizes, at) - readBroadcast(assume, right, sizes, at);
  };
  return wideNorm(rows, first.dtype(), difference, order);
}

/// `self` over its length along `dim`, or over `eps` if that is more.
Tensor unitVectors(Lowering& lowering, const Tensor& self, int64_t dim, const Expr& eps) {
  const Rows rows(lowering, self, {dim}, /*keepsDims=*/true);
  const Tensor norm = normOf(rows, self, floatNumber(2), self.dtype());
  const Expr least =
      cast(arithmeticType(self.dtype()), checkedCast(rows.assume(), self.dtype(), eps));
  const Formula length = elementsOf(norm);
  const Tensor divisor =
      rows.compute(self.dtype(), [&](const Exprs& row) { return atLeast(length(row), least); });
  return Composer(lowering)("div", self, divisor);
}

Value cosineSimilarity(Call& call) {
  Lowering& lowering = call.lowering();
  const std::vector<Tensor> operands = {call.tensor("x1"), call.tensor("x2")};
  const DType common = resultType(Value::List(operands.begin(), operands.end()),
                                  lowering.globalState().defaultFloat);
  const Exprs sizes = broadcastSizes(call.assume(), operands);
  const int64_t dim = call.dim("dim", std::ssize(sizes));
  const Expr eps = call.scalar("eps");
  refuseUnless(isFloat(common), "it takes only floats");
  refuseUnless(call.assume().holds(ge(eps, 0)), "eps is negative");

  const auto direction = [&](const Tensor& operand) {
    const Tensor floats = isFloat(operand.dtype()) ? operand : converted(lowering, operand, common);
    // Each vector once, however many others it meets.
    Exprs own = floats.sizes();
    own.insert(own.begin(), sizes.size() - own.size(), indexConstant(1));
    if (!own.empty()) {
      own[dim] = sizes[dim];
    }
    return unitVectors(lowering, expanded(call.assume(), floats, own), dim, eps);
  };
  const Tensor first = direction(operands[0]);
  const Tensor products = Composer(lowering)("mul", first, direction(operands[1]));
  return sumOf(Rows(lowering, products, {dim}, /*keepsDims=*/false), products);
}

}  // namespace

Operators distanceOperators() {
  return {
      {"aten::norm", widenedByCudaAutocast(vectorNorm("p"))},
      {"aten::linalg_vector_norm", widenedByCudaAutocast(vectorNorm("ord"))},
      {"aten::linalg_norm", widenedByCudaAutocast(vectorOrMatrixNorm)},
      {"aten::dist", widenedByCudaAutocast(distance)},
      {"aten::cdist", distancesBetweenRows},
      {"aten::_cdist_forward", distancesBetweenRows},
      {"aten::pairwise_distance", widenedByCudaAutocast(pairwiseDistance)},
      {"aten::cosine_similarity", widenedByCudaAutocast(cosineSimilarity)},
  };
}

}  // namespace fusewire
