#pragma once

#include "tensorexpr/errors.h"
#include "tensorexpr/lowering/call.h"

namespace fusewire {

/// What a loss does with the losses of its samples. Numbered as in ATen.
enum class LossReduction : uint8_t { None, Mean, Sum };

/// The argument `reduction`.
inline LossReduction lossReductionOf(Call& call) {
  const int64_t number = call.integer("reduction");
  refuseUnless(number >= 0 && number <= static_cast<int64_t>(LossReduction::Sum),
               "the reduction is unknown");
  return static_cast<LossReduction>(number);
}

}  // namespace fusewire
