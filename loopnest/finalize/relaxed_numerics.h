#pragma once

#include "loopnest/fusion/clustering.h"

namespace fusewire {

/// An extreme is compared with the terms that it came from, perhaps in another pass or kernel, so
/// those must have the same bits wherever they are computed. Such a cluster is never relaxed.
bool needsExactTerms(const KernelCluster& cluster);

/// float32(half(x))  ->  x, for a float32 `x`.
KernelCluster skipRoundingOfIntermediates(KernelCluster cluster);

}  // namespace fusewire
