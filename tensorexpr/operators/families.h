#pragma once

// The parts of the lowering table. Each is defined in the file of its name.

#include "tensorexpr/operators/table.h"

namespace fusewire {}  // namespace fusewire
