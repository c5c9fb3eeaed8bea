// Powers and roots.

#include <cmath>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/autocast.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using enum Promotion;

/// Multiplying out x^n errs by at most (n - 1) / 2 ULP, which at 8 is a third of what
/// `torch.testing.assert_close` allows, and it is several times faster than `Pow`.
constexpr int kLargestMultipliedExponent = 8;

/// By repeated squaring. The steps for a constant's zero bits fold away.
Expr wholePower(Expr base, const Expr& exponent) {
  Expr result = constant(base.dtype(), 1);
  for (int bit = 0; bit < byteSize(exponent.dtype()) * 8; ++bit) {
    const Expr remaining = apply(Op::ShiftRight, {exponent, constant(exponent.dtype(), bit)});
    if (remaining.is(0)) {
      break;
    }
    result = select(ne(remaining & 1, 0), times(result, base), result);
    base = base * base;
  }
  return result;
}

Expr power(const Expr& base, const Expr& exponent) {
  if (!isFloat(base.dtype())) {
    const Expr isFraction = lt(exponent, 0) & ne(absolute(base), 1);
    return select(isFraction, 0, wholePower(base, exponent));
  }
  for (int whole = 0; whole <= kLargestMultipliedExponent; ++whole) {
    if (isConstant(exponent, whole)) {
      return wholePower(base, constant(DType::Int32, whole));
    }
  }
  return apply(Op::Pow, {base, exponent});
}

Expr reciprocal(const Expr& x) {
  return 1 / x;
}

/// Eager has kernels of their own for some exponents. They differ from `Pow` in their rounding,
/// and at -0 and -infinity.
Expr powerOfNumber(Assumptions& assume, const Elementwise& op, const Expr& base,
                   const Expr& number) {
  const Expr exponent = op.parameter(number, Rounded::Everywhere);
  if (!isFloat(op.dtype()) || (op.isCpu() && op.dtype() == DType::Float16)) {
    return power(base, exponent);
  }
  const auto is = [&](const Expr& given, double value) {
    return assume.holds(eq(cast(DType::Float64, given), value));
  };
  if (is(number, 0.5) || is(number, -0.5)) {
    return apply(is(number, 0.5) ? Op::Sqrt : Op::Rsqrt, {base});
  }
  if (is(number, -1)) {
    return reciprocal(base);
  }
  const Expr square = roundedTo(op.dtype(), base * base);
  if (is(exponent, 2)) {
    return square;
  }
  if (is(exponent, 3)) {
    return square * base;
  }
  return is(exponent, -2) ? reciprocal(square) : power(base, exponent);
}

Tensor raiseToNumber(Lowering& lowering, const Tensor& base, const Expr& exponent) {
  Assumptions& assume = lowering.assume();
  const DType dtype = resultType(Value::List{base, exponent}, lowering.globalState().defaultFloat);
  const Elementwise op(lowering, Any, {converted(lowering, base, dtype)});
  if (dtype == DType::Bool) {
    return op.compute([&](const Expr& x) { return x | ~exponent; });
  }
  refuseUnless(isFloat(dtype) || assume.holds(ge(exponent, 0)),
               "it raises an integer to a negative power");
  return op.compute([&](const Expr& x) { return powerOfNumber(assume, op, x, exponent); });
}

Tensor raise(Lowering& lowering, const Value& base, const Value& exponent) {
  if (exponent.is<Expr>()) {
    return raiseToNumber(lowering, base.as<Tensor>(), exponent.as<Expr>());
  }
  const Elementwise op(lowering, NotBool, {asOperand(base), asOperand(exponent)});
  if (base.is<Expr>()) {
    return op.compute(stridesFor(lowering.assume(), op.sizes()), power);
  }
  if (op.isCpu() || !op.isScalar(1) || !isFloat(op.dtype())) {
    return op.compute(power);
  }
  return op.compute([&](const Expr& x, const Expr& scalar) {
    return powerOfNumber(lowering.assume(), op, x, scalar);
  });
}

Value pow(Call& call) {
  return raise(call.lowering(), call.get("self"), call.get("exponent"));
}

Value square(Call& call) {
  return raiseToNumber(call.lowering(), call.tensor("self"), indexConstant(2));
}

Value floatPower(Call& call) {
  const auto widened = [&](const Value& value) -> Value {
    if (value.is<Expr>()) {
      return cast(DType::Float64, value.as<Expr>());
    }
    return converted(call.lowering(), value.as<Tensor>(), DType::Float64);
  };
  refuseUnless(!call.isInPlace() || call.tensor("self").dtype() == DType::Float64,
               "in place it takes only float64");
  const Value base = widened(call.get("self"));
  return raise(call.lowering(), base, widened(call.get("exponent")));
}

Value timesPowerOfTwo(Call& call) {
  const Tensor self = call.tensor("self");
  const Tensor exponent = call.tensor("other");
  refuseUnless(self.dtype() == DType::Float32 && exponent.dtype() == DType::Float32,
               "for these dtypes the result depends on the version of PyTorch");
  return Composer(call.lowering())("mul", self, raise(call.lowering(), floatNumber(2), exponent));
}

}  // namespace

Operators powerOperators() {
  return {
      {"aten::pow", widenedByCudaAutocast(pow)},
      {"aten::float_power", floatPower},
      {"aten::square", widenedByCudaAutocast(square)},
      {"aten::reciprocal", widenedByCudaAutocast(elementwise(ToFloat, reciprocal))},
      {"aten::sqrt", elementwise(ToFloat, Op::Sqrt)},
      {"aten::rsqrt", widenedByCudaAutocast(elementwise(ToFloat, Op::Rsqrt))},
      {"aten::hypot", elementwise(FloatOnly, Op::Hypot)},
      {"aten::ldexp", timesPowerOfTwo},
  };
}

}  // namespace fusewire
