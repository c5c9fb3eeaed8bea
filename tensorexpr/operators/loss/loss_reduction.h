#pragma once

#include "tensorexpr/operators/table.h"

namespace fusewire {

/// What a loss does with the losses of its samples. Numbered as in ATen.
enum class LossReduction : uint8_t { None, Mean, Sum };

/// The argument `reduction`.
LossReduction lossReductionOf(Call& call);

/// The operator whose loss for each sample `lossesOf` gives.
Lower loss(Tensor (*lossesOf)(Call&));

}  // namespace fusewire
