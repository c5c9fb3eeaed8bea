#pragma once

#include "tensorexpr/lowering/lowering.h"

namespace fusewire {

/// Makes `value`, cast, the contents of `target`, for all that share its storage. They have the
/// same sizes.
void overwrite(Lowering& lowering, const Tensor& target, const Tensor& value);

}  // namespace fusewire
