#pragma once

// A convolution as a product whose rows are windows of a channels-last source. Unlike
// `convolveWindowByWindow`, it stores no window.

#include "loopnest/graph/implementations/expansion.h"

namespace fusewire {

/// With zeros before it, and as many after it if it `padsBothEnds`. Otherwise it ends where the
/// last window of a stride of 1 does.
OperandExpr paddedSource(const Contraction& convolution, const TensorType& type, bool padsBothEnds);

/// Narrower groups would leave most lanes idle.
inline constexpr int64_t kMinGroupChannels = 8;

/// For a plain convolution.
OperandExpr gatherWindows(Expansion& expansion, const Contraction& convolution,
                          const TensorType& type);

/// For one that spreads with a stride of 1, which is to gather by the flipped weights.
OperandExpr gatherWindowsFlipped(Expansion& expansion, const Contraction& spreading,
                                 const TensorType& type);

}  // namespace fusewire
