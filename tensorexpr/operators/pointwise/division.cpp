// Quotients and remainders.

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using enum Promotion;

/// How eager's kernel for one call divides floats.
struct FloatDivision {
  DType stepType;     ///< What each step is rounded to.
  bool byReciprocal;  ///< It multiplies by the reciprocal of the divisor.

  Expr round(const Expr& x) const { return roundedTo(stepType, x); }
  Expr divide(const Expr& a, const Expr& b) const {
    return round(byReciprocal ? times(a, 1 / b) : over(a, b));
  }
};

/// A scalar divisor has kernels of its own, which work at full precision throughout.
FloatDivision chooseDivision(Elementwise& op) {
  const bool hasScalarKernel = !op.isCpu() || isReducedFloat(op.dtype());
  if (!hasScalarKernel || !op.isScalar(1)) {
    return {.stepType = op.dtype(), .byReciprocal = false};
  }
  op.keepPrecision(1);
  return {.stepType = op.mathType(), .byReciprocal = !op.isCpu()};
}

/// Only the CPU raises for a zero divisor.
Tensor divideIntegers(Lowering& lowering, const Elementwise& op, Op division) {
  if (op.isCpu() && !hasNoElements(lowering.assume(), op.sizes())) {
    const Tensor& divisor = op.operand(1);
    lowering.check(divisor.device(), divisor.sizes(), [&](const Exprs& indices) {
      return ne(cast(op.dtype(), divisor.at(indices)), 0);
    });
  }
  return op.compute(division);
}

/// Whether truncating left a remainder on the other side of zero from the divisor.
Expr hasWrongSign(const Expr& remainder, const Expr& divisor) {
  return ne(remainder, 0) & ne(lt(remainder, 0), lt(divisor, 0));
}

/// Python's `//`. It divides an exact multiple of `b`, since `floor(a / b)` may round up first.
Expr floorQuotient(const FloatDivision& how, const Expr& a, const Expr& b) {
  const Expr remainder = apply(Op::Rem, {a, b});
  const Expr truncated = how.divide(how.round(a - remainder), b);
  const Expr nearlyWhole = select(hasWrongSign(remainder, b), how.round(truncated - 1), truncated);
  const Expr below = apply(Op::Floor, {nearlyWhole});
  const Expr whole = select(gt(nearlyWhole - below, 0.5), below + 1, below);

  const Expr quotient = how.divide(a, b);
  const Expr zero = apply(Op::CopySign, {constant(a.dtype(), 0), quotient});
  return select(eq(b, 0), quotient, select(eq(nearlyWhole, 0), zero, whole));
}

Value trueDivide(Call& call) {
  Elementwise op(call, ToFloat, 2);
  if (!chooseDivision(op).byReciprocal) {
    return op.compute(over);
  }
  const Expr reciprocal = cast(op.mathType(), 1 / cast(DType::Float64, op.operand(1).hostValue()));
  return op.compute([&](const Expr& a, const Expr& /*b*/) { return times(a, reciprocal); });
}

Value truncDivide(Call& call) {
  Elementwise op(call, NotBool, 2);
  if (!isFloat(op.dtype())) {
    return divideIntegers(call.lowering(), op, Op::Div);
  }
  const FloatDivision how = chooseDivision(op);
  return op.compute(
      [&](const Expr& a, const Expr& b) { return apply(Op::Trunc, {how.divide(a, b)}); });
}

Value floorDivide(Call& call) {
  Elementwise op(call, NotBool, 2);
  if (!isFloat(op.dtype())) {
    return divideIntegers(call.lowering(), op, Op::FloorDiv);
  }
  FloatDivision how = chooseDivision(op);
  if (!op.isCpu()) {
    how.stepType = op.mathType();
  }
  return op.compute([&](const Expr& a, const Expr& b) { return floorQuotient(how, a, b); });
}

Value divide(Call& call) {
  if (!call.has("rounding_mode")) {
    return trueDivide(call);
  }
  const std::string& mode = call.text("rounding_mode");
  refuseUnless(mode == "trunc" || mode == "floor", "the rounding mode is unknown");
  return mode == "trunc" ? truncDivide(call) : floorDivide(call);
}

Expr floorRemainder(const Expr& a, const Expr& b) {
  const Expr remainder = apply(Op::Rem, {a, b});
  return select(hasWrongSign(remainder, b), remainder + b, remainder);
}

Lower remainder(Op ofIntegers, ElementFormula ofFloats) {
  return [ofIntegers, ofFloats = std::move(ofFloats)](Call& call) {
    const Elementwise op(call, NotBool, 2);
    return isFloat(op.dtype()) ? op.compute(ofFloats)
                               : divideIntegers(call.lowering(), op, ofIntegers);
  };
}

}  // namespace

Operators divisionOperators() {
  return {
      {"aten::div", divide},
      {"aten::true_divide", trueDivide},
      {"aten::floor_divide", floorDivide},
      {"aten::remainder", remainder(Op::FloorMod, floorRemainder)},
      {"aten::fmod", remainder(Op::Rem, Op::Rem)},
  };
}

}  // namespace fusewire
