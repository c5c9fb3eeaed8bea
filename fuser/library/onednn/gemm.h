#pragma once

// Matrix products that need no primitive, and so no preparation for each new shape.

#include "fuser/library/onednn.h"

namespace fusewire {

/// Whether `runGemm` can do the call, and a primitive would not repay its preparation.
bool suitsGemm(const OneDnnCall& call);

void runGemm(const OneDnnCall& call);

}  // namespace fusewire
