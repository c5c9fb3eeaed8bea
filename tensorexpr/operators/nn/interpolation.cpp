#include "tensorexpr/operators/nn/interpolation.h"

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/clamped_index.h"
#include "tensorexpr/ir/formulas.h"

namespace fusewire {
namespace {

/// Of Keys's cubic kernel, at a distance of 1.
constexpr double kSlope = -0.75;

/// Of a polynomial at `x`, with the highest coefficient first.
Expr horner(const Expr& x, std::initializer_list<double> coefficients) {
  Expr value;
  for (const double coefficient : coefficients) {
    const Expr term = constant(x.dtype(), coefficient);
    value = value.defined() ? multiplyAdd(value, x, term) : term;
  }
  return value;
}

Expr weightWithinOne(const Expr& distance) {
  return horner(distance, {kSlope + 2, -(kSlope + 3), 0, 1});
}

Expr weightBeyondOne(const Expr& distance) {
  return horner(distance, {kSlope, -5 * kSlope, 8 * kSlope, -4 * kSlope});
}

}  // namespace

Expr nearestIndex(Assumptions& assume, const Expr& whole, const Expr& size) {
  const Expr raised = select(gt(whole, 0), whole, 0);
  const Expr clamped = atMost(raised, cast(whole.dtype(), size - 1));
  // An `Int16` has known bounds too, and vectors convert to it without going lane by lane.
  if (assume.holds(le(size, INT16_MAX))) {
    return minOf(maxOf(cast(DType::Index, cast(DType::Int16, clamped)), 0), size - 1);
  }
  return clampedIndex(cast(DType::Int64, clamped), size);
}

Expr smallIndexAs(DType dtype, const Expr& index) {
  // Vectors convert 32-bit integers to floats in one instruction.
  return cast(dtype, index->uniform ? index : cast(DType::Int32, index));
}

Exprs cubicWeights(const Expr& fraction) {
  const Expr rest = 1 - fraction;
  return {weightBeyondOne(fraction + 1), weightWithinOne(fraction), weightWithinOne(rest),
          weightBeyondOne(rest + 1)};
}

Expr weightedSum(std::span<const Expr> values, std::span<const Expr> weights) {
  Expr sum = values.front() * weights.front();
  for (size_t term = 1; term < values.size(); ++term) {
    sum = multiplyAdd(values[term], weights[term], sum);
  }
  return sum;
}

}  // namespace fusewire
