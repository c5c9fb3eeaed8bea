#pragma once

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/contraction.h"

namespace fusewire {

/// The CPU's tiles read float32 copies of bfloat16 keys and values. Without AMX they measured twice
/// as fast as ATen's kernel, unless the copies are large and few queries read them.
inline Expr repaysWideningKeys(const Exprs& querySizes, const Exprs& keySizes) {
  constexpr int64_t kManyQueries = 256;
  constexpr int64_t kFewElements = 1 << 21;
  return ge(querySizes[Attention::kPositions], kManyQueries) | le(product(keySizes), kFewElements);
}

}  // namespace fusewire
