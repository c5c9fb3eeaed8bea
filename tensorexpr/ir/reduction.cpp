#include "tensorexpr/ir/reduction.h"

#include <limits>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/centring.h"

namespace fusewire {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

Expr highestOf(DType dtype) {
  if (isFloat(dtype)) {
    return constant(dtype, kUnbounded);
  }
  if (dtype == DType::Bool || dtype == DType::UInt8) {
    return constant(dtype, -1);
  }
  return constant(dtype, std::numeric_limits<int64_t>::max() >> (64 - 8 * byteSize(dtype)));
}

Expr lowestOf(DType dtype) {
  return isFloat(dtype) ? -highestOf(dtype) : ~highestOf(dtype);
}

Expr lowestFiniteOf(DType dtype) {
  return constant(dtype, dtype == DType::Float32 ? std::numeric_limits<float>::lowest()
                                                 : std::numeric_limits<double>::lowest());
}

Expr greater(const Expr& a, const Expr& b) {
  return a.dtype() == DType::Bool ? a | b : maxOf(a, b);
}

Expr lesser(const Expr& a, const Expr& b) {
  return a.dtype() == DType::Bool ? a & b : minOf(a, b);
}

Expr logAddExp(const Expr& a, const Expr& b) {
  const Expr high = greater(a, b);
  const Expr low = lesser(a, b);
  // The difference of equal infinities would be NaN.
  const Expr gap = select(eq(low, high), 0, low - high);
  return high + apply(Op::Log1p, {apply(Op::Exp, {gap})});
}

}  // namespace

Reducer combinerOf(Reducer reducer) {
  if (reducer == Reducer::ArgMax || reducer == Reducer::ArgMin) {
    return Reducer::Min;
  }
  return reducer >= Reducer::Deviations ? Reducer::Sum : reducer;
}

DType Reduction::dtype() const {
  return operands.back().dtype();
}

Expr Reduction::term() const {
  const Expr& value = operands.front();
  switch (reducer) {
    case Reducer::Deviations:
      return value - operands[1];
    case Reducer::SquaredDeviations: {
      const Expr deviation = (value - operands[1]) * deviationScale(operands[1]);
      return deviation * deviation;
    }
    case Reducer::Exponentials:
      return apply(Op::Exp, {value - operands[1]});
    case Reducer::Sorted:
      return operands[1];
    case Reducer::ArgMax:
    case Reducer::ArgMin:
      return select(eq(value, operands[1]) | ne(value, value), operands[2], identity());
    default:
      return value;
  }
}

Expr Reduction::identity() const {
  switch (combinerOf(reducer)) {
    case Reducer::Product:
      return constant(dtype(), 1);
    case Reducer::Max:
    case Reducer::LogAddExp:
      return lowestOf(dtype());
    case Reducer::Min:
      return highestOf(dtype());
    case Reducer::Largest:
      return lowestFiniteOf(dtype());
    default:
      return constant(dtype(), 0);
  }
}

Expr Reduction::combine(const Expr& a, const Expr& b) const {
  switch (combinerOf(reducer)) {
    case Reducer::Product:
      return a * b;
    case Reducer::Max:
      return greater(a, b);
    case Reducer::Min:
      return lesser(a, b);
    case Reducer::Largest:
      return select(gt(b, a), b, a);
    case Reducer::LogAddExp:
      return logAddExp(a, b);
    default:
      return a + b;
  }
}

bool Reduction::addsFloats() const {
  return combinerOf(reducer) == Reducer::Sum && isFloat(dtype());
}

}  // namespace fusewire
