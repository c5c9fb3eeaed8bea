#pragma once

#include "fuser/runtime/frame.h"
#include "fuser/specialize/call_snapshot.h"

namespace fusewire {

/// Of all that the instructions from `begin` on can reach.
CallSnapshot takeSnapshot(const Module& module, size_t begin, const Frame& frame,
                          const GlobalState& globalState);

}  // namespace fusewire
