#pragma once

#include "tensorexpr/lowering/call.h"

namespace fusewire {

/// TorchScript's `torch.tensor` of a number or of nested lists of numbers. Unlike Python's, it
/// rounds floats to the default dtype before it converts them to the requested one.
Tensor tensorOfNumbers(Call& call);

}  // namespace fusewire
