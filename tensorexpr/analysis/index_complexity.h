#pragma once

#include <cstdint>

#include "tensorexpr/ir/expr.h"

namespace fusewire {

/// Counts what the algebra of indices cannot multiply out: divisions, clamps, choices, and detours
/// through loads or floats. A part counts as often as it occurs, since proofs about ranges visit it
/// that often. A clamp counts 1, and a division 3.
///
/// Unless `index` is uniform, its uniform parts count for nothing.
int64_t complexityOf(const Expr& index);

}  // namespace fusewire
