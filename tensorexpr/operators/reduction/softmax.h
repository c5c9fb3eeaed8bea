#pragma once

#include "tensorexpr/lowering/lowering.h"

namespace fusewire {

/// `torch.log_softmax(self, dim, dtype)`, with `dim` counted from the front. Refuses a `dtype` that
/// is no float.
Tensor logSoftmax(Lowering& lowering, const Tensor& self, int64_t dim, DType dtype);

}  // namespace fusewire
