#pragma once

// A convolution whose vectors run along the rows of its planes, and not across its channels.

#include "loopnest/graph/implementations/expansion.h"

namespace fusewire {

/// Whether a plain convolution has too few channels in its result to fill a vector, or so few terms
/// that most of its time would go to turning that result from channels-last into eager's layout.
bool isBestInPlanes(Expansion& expansion, const Contraction& convolution, const TensorType& type);

/// For each row of pixels, multiplies the weights by the shifted rows of the padded source.
OperandExpr convolveInPlanes(Expansion& expansion, const Contraction& convolution,
                             const TensorType& type);

}  // namespace fusewire
