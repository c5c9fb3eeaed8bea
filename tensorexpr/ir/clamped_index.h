#pragma once

// Indices that come from data. The clamping is done in `Int64`, so the only `Index` is the result:
// its range is known, and a kernel that uses it can still have 32-bit indices.

#include "tensorexpr/ir/expr.h"

namespace fusewire {

/// The `Index` in [0, size) that is nearest to `value`, an `Int64`. `size` is uniform and positive.
Expr clampedIndex(const Expr& value, const Expr& size);

/// If `node` is a `clampedIndex`: the uniform `Int64` that it was cut down to. Otherwise null.
Expr ceilingOfClampedIndex(const ExprNode& node);

/// Of a `Cast` to `Index`, which has none unless it is a `clampedIndex` or of an `Int16`.
Interval boundsOfCast(const ExprNode& node);

}  // namespace fusewire
