#pragma once

// What the ways to compute a matrix product share.

#include <cstdint>

#include "tensorexpr/ir/dtype.h"

namespace fusewire {

/// One matrix of an operand or of the result.
struct Matrix {
  char* data = nullptr;
  DType dtype = DType::Float32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t rowStride = 0;
  int64_t columnStride = 0;

  template <class Element = float>
  Element* at(int64_t row, int64_t column) const {
    return reinterpret_cast<Element*>(data) + row * rowStride + column * columnStride;
  }
};

/// How many of a float32 product's `depth` terms to add in one run, before that sum joins the
/// others. The error grows with a run's length, and oneDNN's own runs of up to a thousand terms err
/// four times as much as those of eager's MKL, which have at most 192.
constexpr int64_t termsPerRun(int64_t depth) {
  constexpr int64_t kMaxTerms = 192;
  constexpr int64_t kVectorTerms = 16;
  const int64_t runs = (depth + kMaxTerms - 1) / kMaxTerms;
  const int64_t vectors = (depth + kVectorTerms - 1) / kVectorTerms;
  return (vectors + runs - 1) / runs * kVectorTerms;
}

}  // namespace fusewire
