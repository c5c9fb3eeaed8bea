#pragma once

#include "llvm_codegen/llvm_backend.h"
#include "tensorexpr/ir/dtype.h"

namespace fusewire {

/// What the instructions of one `VectorIsa` can do on this host.
struct VectorTarget {
  VectorIsa isa = VectorIsa::Sse2;
  bool hasVbmi = false;
  bool hasVnni = false;

  static VectorTarget onHost(VectorIsa isa);

  /// The elements of `dtype` in one register.
  int nativeLanes(DType dtype) const;
  /// The elements of `dtype` among which one instruction can shuffle freely.
  int shuffleLanes(DType dtype) const;

  bool hasMaskedAccess(DType dtype) const;
  bool hasGather(DType dtype) const;
  bool hasScatter(DType dtype) const;
};

}  // namespace fusewire
