#pragma once

// How the CPU scheduler turns innermost loops into vector code.

#include "loopnest/analysis/nest.h"
#include "loopnest/target.h"

namespace fusewire {

struct VectorShape {
  int nativeLanes = 1;  ///< In one register. Tails run at this width, masked.
  int lanes = 1;        ///< A multiple of that, for independent instructions to overlap.
  int copies = 1;       ///< Of the vector body in each iteration.

  int64_t step() const { return int64_t{lanes} * copies; }
};

/// For vectors along the loops over `variables`.
VectorShape chooseVectorShape(const Stmt& body, const Exprs& variables, const Target& target);

/// Innermost loops too short to fill a vector. They are flattened into the loop around them, and
/// a step then spans whole periods, so each lane's place in the period is a constant. A
/// costly body gathers its operands instead, and may so take a longer loop with a sparse tail.
struct ShortLoops {
  size_t count = 0;
  VectorShape shape;
};

std::optional<ShortLoops> findShortLoops(const Nest& nest, const VectorShape& shape);

/// Whole steps, then a masked tail.
Stmt vectorizeLoop(const Stmt& loop, const VectorShape& shape);

/// For two loops around a copy that reads along the outer one and writes along the inner one:
/// squares of `side` elements are transposed in registers, and the edges are gathered.
Stmt vectorizeTransposingCopy(const Stmt& nest, int side);

}  // namespace fusewire
