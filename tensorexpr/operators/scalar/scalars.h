#pragma once

// TorchScript's arithmetic on ints, floats and bools.

#include "tensorexpr/ir/expr.h"

namespace fusewire {

/// `op` of `Index` operands. A user's ints may wrap, as in a hash, whereas the simplifier takes an
/// `Index` not to. So where a constant is large enough to suggest that, it is kept from algebra.
Expr intArithmetic(Op op, Exprs operands);

}  // namespace fusewire
