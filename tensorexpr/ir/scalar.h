#pragma once

#include <cstdint>

#include "tensorexpr/ir/dtype.h"

namespace fusewire {

/// One value of a dtype that is known from context.
///
/// The low bytes hold the value as it lies in memory, so a `Scalar*` can be passed to a kernel as
/// a pointer to its dtype. Signed integers are sign-extended and everything else is zero-extended.
struct Scalar {
  int64_t bits = 0;

  /// Converts as `Op::Cast` does.
  static Scalar ofInteger(DType dtype, int64_t value);
  static Scalar ofDouble(DType dtype, double value);
  double toDouble(DType dtype) const;

  static Scalar read(DType dtype, const void* address);
  void write(DType dtype, void* address) const;

  bool operator==(const Scalar&) const = default;
};

/// The meaning of `Op::Cast`.
Scalar convert(Scalar value, DType from, DType to);

}  // namespace fusewire
