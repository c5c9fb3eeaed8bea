#pragma once

// GPU kernels with their arguments. Between them they use all that the back end can spell.

#include <ostream>
#include <string>
#include <vector>

#include "tensorexpr/ir/kernel.h"

namespace fusewire {

using Bytes = std::vector<std::byte>;

struct Sample {
  Kernel kernel;
  std::vector<Bytes> buffers;
  std::vector<Scalar> scalars;

  /// Adds a parameter. One whose name starts with "approximate" need not match bit for bit.
  Buffer addBuffer(const std::string& name, DType dtype, const std::vector<Scalar>& contents);
  /// Adds a parameter that holds small whole numbers, so that sums of them are exact.
  Buffer addBuffer(const std::string& name, DType dtype, int64_t elements);
  Expr addScalar(const Expr& symbol, Scalar value);

  /// The buffers after a run in the interpreter.
  std::vector<Bytes> interpret() const;

  friend std::ostream& operator<<(std::ostream& stream, const Sample& sample) {
    return stream << sample.kernel.name;
  }
};

/// Every operation and cast on `dtype`, applied to all pairs of awkward values.
Sample everyOperation(DType dtype, bool narrowIndices = false);

/// Copies aligned vectors, once plainly and once under a predicate.
Sample vectorCopy(DType dtype, int lanes);

/// `out = x * scale + shift` on `elements` elements, which is a symbol.
Sample scaleAndShift(int64_t elements);

std::vector<Sample> allSamples();

}  // namespace fusewire
