#pragma once

// What resizing and grid sampling share: reading between the elements of a tensor.

#include <span>

#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// The `Index` in [0, size) that is nearest to `whole`, a float without a fraction. NaN gives 0.
Expr nearestIndex(Assumptions& assume, const Expr& whole, const Expr& size);

/// An `Index` that fits in 32 bits, as a `dtype`.
Expr smallIndexAs(DType dtype, const Expr& index);

/// Of the four elements around a point that lies `fraction` of the way between the middle two.
Exprs cubicWeights(const Expr& fraction);

/// From the first term to the last.
Expr weightedSum(std::span<const Expr> values, std::span<const Expr> weights);

}  // namespace fusewire
