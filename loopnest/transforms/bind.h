#pragma once

// Changing how a loop runs. The loop stays as it is, apart from its `LoopKind`, and its iterations
// must be independent.

#include "loopnest/transforms/legality.h"

namespace fusewire {

/// Records that the iterations are independent. Splitting, flattening and reordering keep that
/// record, so it is best made early, while the indices are simple enough to analyse.
Stmt markUnordered(const Stmt& loop);

/// The extent must be at most `lanes`, and the body must hold no loop.
Stmt vectorize(const Stmt& stmt, int lanes);

/// Binds both loops of a square copy that reads along the outer loop and writes along the inner
/// one, so that it transposes in registers.
Stmt vectorizeTranspose(const Stmt& nest);

/// The body must hold no parallel loop and no GPU loop.
Stmt parallelize(const Stmt& stmt, const Expr& grain);

/// The extent must be a constant from 1 to 1024. The body must hold no allocation, no barrier and
/// no bound loop other than a lone vector loop.
Stmt bindToGpuThreads(const Stmt& stmt);

/// The extent must be uniform. The loops over threads must have one extent, and hold every store
/// and every vector loop.
Stmt bindToGpuBlocks(const Stmt& stmt);

}  // namespace fusewire
