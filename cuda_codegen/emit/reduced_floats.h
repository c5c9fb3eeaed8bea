#pragma once

// A thread holds a `Float16` or a `BFloat16` as its bits. Eager's numerics round to these after
// every operator, and rounding one value takes as long as eight additions. So values are rounded in
// pairs, and an operation that the GPU has for such pairs takes the place of widening, computing
// and rounding. Rounding twice, first to `Float32`, gives the same for these operations.

#include <span>
#include <string>

#include "cuda_codegen/emit/spelling.h"

namespace fusewire::cuda {

/// How to compute a `Cast` to a reduced float.
struct Rounding {
  /// `Cast`, of one `Float32`, or else `Add`, `Sub`, `Mul` or `Div`, of two reduced floats.
  Op op = Op::Cast;
  DType dtype = DType::BFloat16;
  Exprs operands;
};

Rounding roundingOf(const Expr& cast);

/// An initialiser for a `Pair`, whose members are `low` and `high`, from the operands of each.
std::string roundedPair(Speller& speller, const Rounding& rounding,
                        std::span<const std::string> low, std::span<const std::string> high);

/// The bits of a `Float32` `value` that is rounded to `dtype`.
std::string rounded(Speller& speller, DType dtype, const std::string& value);

/// The `Float32` that `bits` stand for.
std::string widened(Speller& speller, DType dtype, const std::string& bits);

}  // namespace fusewire::cuda
