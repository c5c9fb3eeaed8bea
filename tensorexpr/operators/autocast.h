#pragma once

#include "tensorexpr/operators/table.h"

namespace fusewire {

/// Like `widenedByAutocast`, for an operator whose reduced floats CPU autocast widens as well.
Lower widenedByAnyAutocast(Lower lower);

}  // namespace fusewire
