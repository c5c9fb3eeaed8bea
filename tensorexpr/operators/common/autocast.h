#pragma once

#include "tensorexpr/operators/table.h"

namespace fusewire {

/// `lower`, for an operator whose reduced floats CUDA autocast would widen first. Scripted code
/// has those casts spelled out, so the few calls that still need them are refused.
Lower widenedByCudaAutocast(Lower lower);

/// Likewise for CPU autocast.
Lower widenedByCpuAutocast(Lower lower);

/// For one whose reduced floats both widen.
Lower widenedByAnyAutocast(Lower lower);

/// For an operand of an operator that CPU autocast runs in the widest dtype. That raises for any
/// reduced float but its own.
void requireAutocastPromotes(const GlobalState& state, const Tensor& operand);

}  // namespace fusewire
