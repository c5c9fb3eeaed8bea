#pragma once

// Between a stage's indices and the loops of a cluster, which has none for a size of 1.

#include <optional>
#include <vector>

#include "loopnest/fusion/row_split.h"
#include "tensorexpr/ir/stage.h"

namespace fusewire {

/// The dimensions that need a loop.
std::vector<size_t> loopedDimensions(const Exprs& sizes);

Exprs loopVariablesOf(const Exprs& sizes);

/// The indices within `sizes` at `point`, which has one entry for each looped dimension.
Exprs indicesAt(const Exprs& sizes, const Exprs& point);

/// The product of `sizes` in this call.
double estimateElements(const Exprs& sizes, const Assumptions& assume);

/// The product of the limits of `variables` in this call.
double estimateIterations(const Exprs& variables, const Assumptions& assume);

/// Of `load` along `variable` in this call, or 0 unless it is the same at every point.
int64_t estimateStride(const Expr& load, const Expr& variable, const Assumptions& assume);

/// Whether `indices` reach each element of `stage` once while `digits` run over their extents.
bool covers(const Stage& stage, const Exprs& indices, const std::vector<Digit>& digits,
            Assumptions& assume);

/// The `variables` that have the limits of `wanted`, in the same order, if there are such.
std::optional<Exprs> findAlike(const Exprs& wanted, const Exprs& variables);

/// The sizes of the space that a scatter runs over.
Exprs extentsOf(const Scatter& scatter);

/// What the scatter of `stage` stores at `indices` of that space.
Store updateAt(const Stage& stage, const Exprs& indices);

/// Whether iterations that differ in `variable` surely store to different elements.
bool separates(const Expr& variable, const Store& update);

/// The highest `complexityOf` those that are not uniform.
int64_t varyingComplexityOf(std::span<const Expr> indices);

}  // namespace fusewire
