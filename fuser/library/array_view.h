#pragma once

#include <span>

#include "tensorexpr/ir/dtype.h"

namespace fusewire {

/// An operand or the result of one library call.
struct ArrayView {
  void* data = nullptr;
  DType dtype = DType::Float32;
  std::span<const int64_t> sizes;
  std::span<const int64_t> strides;
};

}  // namespace fusewire
