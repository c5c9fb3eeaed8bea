// Comparisons, tests, and operations on truth values and on bits.

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using enum Promotion;

Lower logical(Op op) {
  return elementwise(ToBool, [op](const Expr& a, const Expr& b) {
    return apply(op, {cast(DType::Bool, a), cast(DType::Bool, b)});
  });
}

Expr isFalse(const Expr& x) {
  return ~cast(DType::Bool, x);
}

Expr hasSignBit(const Expr& x) {
  if (!isFloat(x.dtype())) {
    return lt(x, 0);
  }
  return lt(bitcast(x.dtype() == DType::Float32 ? DType::Int32 : DType::Int64, x), 0);
}

ElementFormula isFloatEqualTo(double value) {
  return [value](const Expr& x) { return isFloat(x.dtype()) ? eq(x, value) : boolConstant(false); };
}

Tensor answerForAll(Call& call, bool answer) {
  return Elementwise(call, ToBool, 1).computeLikeFirst([&](const Expr& /*x*/) {
    return boolConstant(answer);
  });
}

// Eager builds `isinf` and `isfinite` from several operators, which decides their strides.

Tensor compareMagnitudeWithInfinity(Call& call, Op comparison) {
  const Tensor magnitude = Elementwise(call, Any, 1).compute(Op::Abs);
  return Elementwise(call.lowering(), ToBool, {magnitude, asOperand(floatNumber(kInfinity))})
      .compute(comparison);
}

Value isInfinite(Call& call) {
  return isFloat(call.tensor("self").dtype()) ? compareMagnitudeWithInfinity(call, Op::Eq)
                                              : answerForAll(call, false);
}

Value isFinite(Call& call) {
  if (!isFloat(call.tensor("self").dtype())) {
    return answerForAll(call, true);
  }
  const Tensor isNumber =
      Elementwise(call, ToBool, 1).compute([](const Expr& x) { return ~isNan(x); });
  const Tensor isBounded = compareMagnitudeWithInfinity(call, Op::Ne);
  return Elementwise(call.lowering(), Any, {isNumber, isBounded}).compute(Op::And);
}

/// A count that is negative, or at least the width, shifts all bits out.
Expr isWithinWidth(const Expr& count) {
  return eq(count & -(byteSize(count.dtype()) * 8), 0);
}

Expr shiftLeft(const Expr& x, const Expr& count) {
  return select(isWithinWidth(count), apply(Op::ShiftLeft, {x, count}), 0);
}

Expr shiftRight(const Expr& x, const Expr& count) {
  const Expr signBits = -cast(x.dtype(), lt(x, 0));
  return select(isWithinWidth(count), apply(Op::ShiftRight, {x, count}), signBits);
}

Value isClose(Call& call) {
  Lowering& lowering = call.lowering();
  const Composer aten(lowering);
  const Tensor self = call.tensor("self");
  const Tensor other = call.tensor("other");
  const Expr relative = call.scalar("rtol");
  const Expr absolute = call.scalar("atol");
  refuseUnless(self.dtype() == other.dtype(), "the operands differ in dtype");
  refuseUnless(call.assume().holds(ge(relative, 0) & ge(absolute, 0)), "a tolerance is negative");

  const Tensor close = aten("eq", self, other);
  if (call.flag("equal_nan") && isFloat(self.dtype())) {
    aten("bitwise_or_", close, aten("bitwise_and_", aten("isnan", self), aten("isnan", other)));
  }
  if (call.assume().holds(eq(relative, 0) & eq(absolute, 0))) {
    return close;
  }
  const DType dtype = isFloat(self.dtype()) ? self.dtype() : lowering.globalState().defaultFloat;
  const Tensor reference = converted(lowering, other, dtype);
  const Tensor allowed = aten("add", aten("abs", aten("mul", reference, relative)), absolute);
  const Tensor error = aten("abs", aten("sub", converted(lowering, self, dtype), reference));
  return aten("bitwise_or_", close,
              aten("bitwise_and_", aten("isfinite", error), aten("le", error, allowed)));
}

}  // namespace

Operators logicOperators() {
  return {
      {"aten::eq", elementwise(ToBool, Op::Eq)},
      {"aten::ne", elementwise(ToBool, Op::Ne)},
      {"aten::lt", elementwise(ToBool, Op::Lt)},
      {"aten::le", elementwise(ToBool, Op::Le)},
      {"aten::gt", elementwise(ToBool, gt<Expr, Expr>)},
      {"aten::ge", elementwise(ToBool, ge<Expr, Expr>)},
      {"aten::isnan", elementwise(ToBool, isNan)},
      {"aten::isinf", isInfinite},
      {"aten::isfinite", isFinite},
      {"aten::isreal", [](Call& call) { return answerForAll(call, true); }},
      {"aten::isclose", isClose},
      {"aten::isposinf", elementwise(ToBool, isFloatEqualTo(kInfinity))},
      {"aten::isneginf", elementwise(ToBool, isFloatEqualTo(-kInfinity))},
      {"aten::signbit", elementwise(ToBool, hasSignBit)},
      {"aten::logical_and", logical(Op::And)},
      {"aten::logical_or", logical(Op::Or)},
      {"aten::logical_xor", logical(Op::Xor)},
      {"aten::logical_not", elementwise(ToBool, isFalse)},
      {"aten::bitwise_and", elementwise(NotFloat, Op::And)},
      {"aten::bitwise_or", elementwise(NotFloat, Op::Or)},
      {"aten::bitwise_xor", elementwise(NotFloat, Op::Xor)},
      {"aten::bitwise_not", elementwise(NotFloat, Op::Not)},
      {"aten::bitwise_left_shift", elementwise(IntegerOnly, shiftLeft)},
      {"aten::bitwise_right_shift", elementwise(IntegerOnly, shiftRight)},
  };
}

}  // namespace fusewire
