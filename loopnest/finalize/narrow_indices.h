#pragma once

// A GPU computes in 32 bits, and has no instruction for dividing integers.

#include "loopnest/finalize/extract_kernel.h"
#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// Whether every `Index` in `body` fits in 32 bits. For symbolic sizes that is an assumption.
bool indicesFitIn32Bits(const Stmt& body, Assumptions& assume);

/// For a kernel whose indices do: says so, and turns each division by a parameter into a
/// multiplication and a shift by two more, as a compiler does with a constant.
KernelCall withNarrowIndices(KernelCall call);

}  // namespace fusewire
