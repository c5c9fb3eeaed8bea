#pragma once

#include "tensorexpr/lowering/lowering.h"

namespace fusewire {

/// A tensor of `type` in which each element reduces `value` along `dim`, up to its own indices.
/// Refuses a scan that ATen does better.
Tensor scanOf(Lowering& lowering, TensorType type, int64_t dim, Reducer reducer,
              const Formula& value);

}  // namespace fusewire
