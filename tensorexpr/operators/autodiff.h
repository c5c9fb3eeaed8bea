#pragma once

#include "tensorexpr/operators/table.h"

namespace fusewire {

/// Those that only TorchScript's derivative formulas use.
Operators autodiffOperators();

}  // namespace fusewire
