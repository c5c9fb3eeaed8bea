#pragma once

#include "tensorexpr/ir/expr.h"

namespace fusewire {

/// The simplifier's rules for arithmetic and comparisons on `Index` operands. Null if `node` is
/// best as it is.
Expr simplifyIndex(const ExprNode& node);

}  // namespace fusewire
