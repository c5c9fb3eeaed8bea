#pragma once

// A CPU kernel whose tensors exceed the caches waits for main memory. So it prefetches what it will
// read a few thousand bytes later, which also covers the passes over a row that read nothing new.
// And what it only writes goes straight to memory, which saves reading the old contents.

#include "loopnest/finalize/extract_kernel.h"
#include "loopnest/target.h"
#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// A gather prefetches its rows once they exceed the second-level cache. All else changes only if
/// the kernel's tensors take half of the last one in this call.
void streamIfLarge(KernelCall& call, const Target& target, const Expr& threads,
                   const Assumptions& assume);

}  // namespace fusewire
