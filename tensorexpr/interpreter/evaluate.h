#pragma once

#include <span>

#include "tensorexpr/ir/expr.h"

namespace fusewire {

/// The reference meaning of every operation from `Op::Cast` on. `operandType` is the dtype of the
/// last operand. Approximate functions are computed in double and rounded once.
Scalar evaluate(Op op, DType resultType, DType operandType, std::span<const Scalar> operands);

}  // namespace fusewire
