#pragma once

// Matrix products and convolutions by oneDNN.

#include "fuser/library/array_view.h"
#include "fuser/library/packed_weights.h"
#include "tensorexpr/ir/extern_op.h"

namespace fusewire {

struct OneDnnSupport {
  bool isBuiltIn = false;
  bool hasBFloat16 = false;    ///< The processor has instructions for it.
  bool hasMatrixUnit = false;  ///< Those include AMX.
};

OneDnnSupport findOneDnnSupport();

struct OneDnnCall {
  const ExternOp* externOp = nullptr;
  std::span<const ArrayView> operands;
  ArrayView result;
  int threads = 1;  ///< What OpenMP announces to this thread. It must start them all.
  /// Set if the weights may be packed once for many calls.
  PackedCopies* packedCopies = nullptr;
};

/// Throws an `InternalError` if oneDNN fails.
void runOneDnn(const OneDnnCall& call);

}  // namespace fusewire
