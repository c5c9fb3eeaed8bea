#pragma once

#include <span>

#include "loopnest/analysis/reduction_nest.h"
#include "loopnest/transforms/legality.h"
#include "tensorexpr/ir/stage.h"

namespace fusewire {

/// Computes the reduction `producer` inside the row loops of `consumer`, which must load just one
/// element of it in each row. The columns must be as many as the terms of that element.
///
///     t[i] = sum over r < m of x[i, r]
///     for i < n:                             for i < n:
///       for j < m:                     ->      t = sum over j < m of x[i, j]
///         y[i, j] = x[i, j] / t[i]             for j < m:
///                                                y[i, j] = x[i, j] / t
///
/// Of a scan or a sort, each row must instead load one line, in order.
ReductionNest computeAt(ReductionNest consumer, const Stage& producer);

/// The loads of `producer` that `consumer` makes.
Exprs loadsOf(const Stage& producer, const ReductionNest& consumer);

/// The term of `producer` at `indices` that belongs to `column`, a point within `columnExtents`.
Reduction termAt(const Stage& producer, std::span<const Expr> indices, const Exprs& column,
                 const Exprs& columnExtents);

Exprs reducedExtentsOf(const Stage& stage);

}  // namespace fusewire
