#pragma once

#include "tensorexpr/operators/table.h"

namespace fusewire {

/// Like `widenedByAutocast`, for an operator whose reduced floats only CPU autocast widens.
Lower widenedByCpuAutocast(Lower lower);

/// For one whose reduced floats both widen.
Lower widenedByAnyAutocast(Lower lower);

}  // namespace fusewire
