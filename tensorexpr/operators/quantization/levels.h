#pragma once

// Between floats and the integers of a quantised tensor, with the CPU's rounding.

#include "tensorexpr/lowering/call.h"

namespace fusewire {

Expr dequantizedOnCpu(const Expr& level, const Expr& scale, const Expr& zeroPoint);

/// The `dtype` that stores the float32 `x`.
Expr quantizedOnCpu(const Expr& x, const Expr& scale, const Expr& zeroPoint, DType dtype);

/// Of the quantised dtype that is stored as `integers`, numbered as in c10.
int64_t quantizedScalarTypeOf(DType integers);

}  // namespace fusewire
