#pragma once

// Each function adds the stages that compute a result of `type`, and returns that result. Its dtype
// may be wider, and its strides others.

#include "loopnest/graph/implementations/expansion.h"

namespace fusewire {

OperandExpr implementMatmul(Expansion& expansion, const Contraction& matmul,
                            const TensorType& type);

OperandExpr implementConvolution(Expansion& expansion, const Contraction& convolution,
                                 const TensorType& type);

OperandExpr implementAttention(Expansion& expansion, const Attention& attention,
                               const TensorType& type);

}  // namespace fusewire
