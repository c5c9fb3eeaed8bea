#pragma once

#include "tensorexpr/ir/expr.h"

namespace fusewire {

/// Whether rounding the `Float32` `value` to the reduced float `dtype` is sure to change nothing.
bool isExactIn(DType dtype, const Expr& value);

}  // namespace fusewire
