#pragma once

// What every pointwise schedule starts from: perfect nests of unordered loops over flat buffers,
// with as few loops as can be, and the densest one innermost.

#include "tensorexpr/analysis/assumptions.h"
#include "tensorexpr/ir/stmt.h"

namespace fusewire {

/// Fuses neighbours of the same extents, such as the two halves of a rotation, so that they share
/// their loads.
Stmts fuseAlike(const Stmts& nests);

/// Proves every loop of a perfect nest independent, and then makes all buffers flat.
Stmt toUnorderedFlatNest(const Stmt& nest);

/// If `node` is a load: the same at one address in a flat buffer.
Expr flattenLoad(const Expr& node);
/// `value`, with each load so.
Expr flattenLoads(const Expr& value);

/// `stmt`, with each access as one address in a flat buffer.
Stmt flattenBuffers(const Stmt& stmt);

/// Splits the loops whose variables a reshape divides. The iterations keep their order.
Stmt splitDividedLoops(const Stmt& nest);

/// Does that, orders loops by the strides of the first store, and merges each loop with the next
/// where all addresses allow.
Stmt canonicalize(const Stmt& nest, const Assumptions& assume);

}  // namespace fusewire
