#pragma once

// TorchScript's arithmetic on ints, floats and bools.

#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// `op` of `Index` operands. A user's ints may wrap, as in a hash, whereas the simplifier takes an
/// `Index` not to. So the result is kept from algebra if it wraps in this call, or if a constant is
/// large enough to suggest that it will.
Expr intArithmetic(Assumptions& assume, Op op, Exprs operands);

}  // namespace fusewire
