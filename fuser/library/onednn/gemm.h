#pragma once

// Matrix products that need no primitive, and so no preparation for each new shape.

#include "fuser/library/onednn.h"

namespace fusewire {

/// Does the call and returns true, unless a primitive is needed or would do it better.
bool tryGemm(const OneDnnCall& call);

}  // namespace fusewire
