#pragma once

#include <c10/core/Storage.h>

#include "fuser/library/array_view.h"
#include "tensorexpr/stage.h"

namespace fusewire {

/// Has ATen compute `routine`, and returns fresh memory that holds the result in the layout of
/// `wanted`, whose address is ignored.
c10::Storage runAten(const Routine& routine, Device device, std::span<const ArrayView> operands,
                     const ArrayView& wanted);

}  // namespace fusewire
