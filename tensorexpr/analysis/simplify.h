#pragma once

#include "tensorexpr/ir/expr.h"

namespace fusewire {

/// The simplest known form of a well-typed node whose operands are already simplified. The
/// builders call it, so every expression is born simplified.
///
/// Operations on constants are folded. `Index` arithmetic takes the canonical form of
/// tensorexpr/analysis/polynomial.h, and is reduced with the bounds of its symbols and loop
/// variables. There is no algebra on floats or on tensor integers: `x * 0` and `x - x` stay.
Expr simplified(ExprNode node);

}  // namespace fusewire
