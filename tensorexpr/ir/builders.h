#pragma once

// The ways to make an expression. Each checks dtypes, throwing `InternalError`, and simplifies
// (see tensorexpr/analysis/simplify.h). Nothing converts implicitly, except that a C++ number takes
// the dtype of the expression beside it.

#include <concepts>
#include <string>
#include <type_traits>

#include "tensorexpr/ir/expr.h"

namespace fusewire {

template <typename T>
concept Number = std::is_arithmetic_v<T>;

Expr constant(DType dtype, Scalar value);

/// `value`, converted as by `cast`.
template <Number T>
Expr constant(DType dtype, T value) {
  if constexpr (std::is_floating_point_v<T>) {
    return constant(dtype, Scalar::ofDouble(dtype, value));
  } else {
    return constant(dtype, Scalar::ofInteger(dtype, static_cast<int64_t>(value)));
  }
}

Expr indexConstant(int64_t value);
Expr boolConstant(bool value);

Expr symbol(std::string name, DType dtype, Interval bounds = {});
/// An `Index` in [0, limit).
Expr loopVariable(std::string name, const Expr& limit);
/// Stands for a value that is not yet known. No kernel may hold one.
Expr placeholder(std::string name, DType dtype);

Expr load(const Buffer& buffer, Exprs indices, const Expr& predicate = boolConstant(true),
          bool early = false);

Expr cast(DType dtype, const Expr& value);
Expr bitcast(DType dtype, const Expr& value);

/// Any operation whose dtype follows from its operands: `apply(Op::Exp, {x})`.
Expr apply(Op op, Exprs operands);

/// `expr` with other operands of the same dtypes.
Expr withOperands(const Expr& expr, Exprs operands);

/// An expression or a C++ number.
template <typename T>
concept Operand = Number<T> || std::same_as<T, Expr>;

template <typename A, typename B>
concept OperandPair = Operand<A> && Operand<B> && !(Number<A> && Number<B>);

/// The two as expressions of one dtype.
template <typename A, typename B>
  requires OperandPair<A, B>
Exprs operandPair(const A& a, const B& b) {
  if constexpr (Number<A>) {
    return {constant(b.dtype(), a), b};
  } else if constexpr (Number<B>) {
    return {a, constant(a.dtype(), b)};
  } else {
    return {a, b};
  }
}

#define FUSEWIRE_BINARY_BUILDER(function, op, first, second) \
  template <typename A, typename B>                          \
    requires OperandPair<A, B>                               \
  Expr function(const A& a, const B& b) {                    \
    return apply(Op::op, operandPair(first, second));        \
  }

FUSEWIRE_BINARY_BUILDER(operator+, Add, a, b)
FUSEWIRE_BINARY_BUILDER(operator-, Sub, a, b)
FUSEWIRE_BINARY_BUILDER(operator*, Mul, a, b)
FUSEWIRE_BINARY_BUILDER(operator/, Div, a, b)
FUSEWIRE_BINARY_BUILDER(operator&, And, a, b)
FUSEWIRE_BINARY_BUILDER(operator|, Or, a, b)
FUSEWIRE_BINARY_BUILDER(operator^, Xor, a, b)
FUSEWIRE_BINARY_BUILDER(floorDiv, FloorDiv, a, b)
FUSEWIRE_BINARY_BUILDER(floorMod, FloorMod, a, b)
FUSEWIRE_BINARY_BUILDER(minOf, Min, a, b)
FUSEWIRE_BINARY_BUILDER(maxOf, Max, a, b)
FUSEWIRE_BINARY_BUILDER(eq, Eq, a, b)
FUSEWIRE_BINARY_BUILDER(ne, Ne, a, b)
FUSEWIRE_BINARY_BUILDER(lt, Lt, a, b)
FUSEWIRE_BINARY_BUILDER(le, Le, a, b)
FUSEWIRE_BINARY_BUILDER(gt, Lt, b, a)
FUSEWIRE_BINARY_BUILDER(ge, Le, b, a)

#undef FUSEWIRE_BINARY_BUILDER

Expr operator-(const Expr& value);
Expr operator~(const Expr& value);

template <typename A, typename B>
  requires OperandPair<A, B>
Expr select(const Expr& condition, const A& ifTrue, const B& ifFalse) {
  const Exprs sides = operandPair(ifTrue, ifFalse);
  return apply(Op::Select, {condition, sides[0], sides[1]});
}

/// For a positive `divisor`.
template <Operand T>
Expr ceilDiv(const Expr& dividend, const T& divisor) {
  return floorDiv(dividend + divisor - 1, divisor);
}

/// Of `Index` factors; 1 for none.
Expr product(std::span<const Expr> factors);

/// The sum of `indices[d] * strides[d]`.
Expr linearIndex(std::span<const Expr> indices, std::span<const Expr> strides);

/// The row-major position of `indices` within `extents`.
Expr joinIndices(std::span<const Expr> indices, std::span<const Expr> extents);
/// Its inverse, for a `position` below the product of `extents`.
Exprs splitIndex(const Expr& position, std::span<const Expr> extents);

}  // namespace fusewire
