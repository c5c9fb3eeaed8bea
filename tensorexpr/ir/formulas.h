#pragma once

// Formulas for one element that several operators use. Unless stated, operands have one dtype,
// which may be any but a reduced float.

#include <limits>

#include "tensorexpr/ir/builders.h"

namespace fusewire {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A TorchScript float.
Expr floatNumber(double value);

/// Whether `x` is the constant `value`.
bool isConstant(const Expr& x, double value);

Expr identity(const Expr& x);
Expr isNan(const Expr& x);
Expr absolute(const Expr& x);

/// `x` after being stored as a `dtype`, which changes it if that is a reduced float.
Expr roundedTo(DType dtype, const Expr& x);

/// `a * b`, with no instruction for a factor of 1. On `Bool` it is "and".
Expr times(const Expr& a, const Expr& b);

/// `a / b` of floats, as a multiplication where that gives the same bits.
Expr over(const Expr& a, const Expr& b);

/// `a * b + c`, rounded once.
Expr multiplyAdd(const Expr& a, const Expr& b, const Expr& c);

/// `x` or the bound that it lies beyond, in one instruction. A NaN passes only as `x`.
Expr atLeast(const Expr& x, const Expr& bound);
Expr atMost(const Expr& x, const Expr& bound);

/// NaN if either is.
Expr maximum(const Expr& a, const Expr& b);
Expr minimum(const Expr& a, const Expr& b);

Expr relu(const Expr& x);
Expr sigmoid(const Expr& x);
Expr hardsigmoid(const Expr& x);
Expr hardswish(const Expr& x);

}  // namespace fusewire
