#pragma once

// Matrix products and convolutions by oneDNN.

#include "fuser/library/array_view.h"
#include "fuser/library/packed_weights.h"
#include "tensorexpr/backend.h"
#include "tensorexpr/ir/extern_op.h"

namespace fusewire {

struct OneDnnSupport {
  bool isBuiltIn = false;
  bool hasBFloat16 = false;  ///< The processor has instructions for it.
};

OneDnnSupport findOneDnnSupport();

/// The weights may have a narrower dtype than the rest.
struct OneDnnCall {
  const ExternOp* externOp = nullptr;
  std::span<const ArrayView> operands;
  ArrayView result;
  int threads = 1;  ///< What OpenMP announces to this thread. It must start them all.
  ParallelFor parallelFor = nullptr;
  bool hasSymbolicSizes = false;  ///< So the next call may well have others.
  /// Set if the weights may be packed once for many calls.
  PackedCopies* packedCopies = nullptr;
  bool accumulates = false;  ///< It adds to what the result holds, before any post-op.
};

/// Throws an `InternalError` if oneDNN fails.
void runOneDnn(const OneDnnCall& call);

}  // namespace fusewire
