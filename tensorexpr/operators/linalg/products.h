#pragma once

#include "tensorexpr/operators/linalg/library_calls.h"

namespace fusewire {

/// `torch.matmul`, plus a bias that has one element for each column. The result is contiguous.
Tensor matrixProduct(Lowering& lowering, const MatmulOperands& inputs);

/// The same without a bias, for operands of one rank of at least 2. The result has these `strides`,
/// of which the last is 1.
Tensor batchedProduct(Lowering& lowering, const Tensor& left, const Tensor& right, Exprs strides);

}  // namespace fusewire
