#pragma once

#include "tensorexpr/analysis/assumptions.h"
#include "tensorexpr/lowering/tensor.h"

namespace fusewire {

/// `Tensor.view(dtype)`: the same bytes, little-endian. The last dimension makes up for a change
/// in the size of an element.
Tensor viewAsDType(Assumptions& assume, const Tensor& self, DType dtype);

}  // namespace fusewire
