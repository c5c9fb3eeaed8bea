#pragma once

// Eager's rules for dtypes: what operands promote to, and which conversions it allows.

#include <span>

#include "tensorexpr/analysis/assumptions.h"
#include "tensorexpr/lowering/value.h"

namespace fusewire {

/// The smallest dtype that suits both, as `torch.promote_types` gives it.
DType promoteTypes(DType a, DType b);

/// What `torch.result_type` gives for one or more tensors and numbers.
///
/// Tensors with dimensions outrank 0-dim tensors, which outrank numbers. A lower rank counts only
/// if it is of a higher category (bool, integer, float). A float number counts as `defaultFloat`.
DType resultType(std::span<const Value> operands, DType defaultFloat);

/// The dtype of a tensor that holds `number` exactly: `Bool`, `Int64` or `Float64`.
DType wrappedType(const Expr& number);

/// Whether a result of dtype `from` may be stored in a tensor of dtype `to`.
bool canCast(DType from, DType to);

/// The largest finite value of a float dtype.
double largestFinite(DType dtype);

/// Whether eager converts `number` to `dtype` without raising for an overflow.
Expr fitsIn(DType dtype, const Expr& number);

/// `number` as a `dtype`, converted as an operator's parameter is. Refuses one that overflows.
Expr checkedCast(Assumptions& assume, DType dtype, const Expr& number);

}  // namespace fusewire
