#pragma once

// A product with few rows or few columns, as dot products of lines that are read where they lie.
// Packing the weights would take longer than the arithmetic. And eager adds such a product's terms
// in vector lanes too, which errs less than any run of oneDNN's.

#include "fuser/library/onednn/matrix.h"
#include "tensorexpr/backend.h"

namespace fusewire {

constexpr int64_t kDotLanes = 8;

/// The rows of `source` and of `result` and the columns of `weights` must be dense, and a line must
/// have at least `kDotLanes` elements. Only the weights may be narrower than float32. It needs
/// AVX2.
void multiplyByDots(const Matrix& source, const Matrix& weights, const Matrix& result,
                    ParallelFor parallelFor);

}  // namespace fusewire
