#pragma once

#include <span>

#include "tensorexpr/ir/expr.h"

namespace fusewire {

/// The work in `nodes` for one element, in the units of `costOf(Op)`. Uniform values and index
/// arithmetic count as free.
int64_t costOf(std::span<const Expr> nodes);

/// The same for vectors along `variable`, with more for each flat load that is strided in it.
int64_t costWithStrides(std::span<const Expr> nodes, const Expr& variable);

}  // namespace fusewire
