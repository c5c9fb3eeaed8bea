#pragma once

#include <c10/core/Storage.h>

#include "fuser/library/array_view.h"
#include "tensorexpr/ir/stage.h"

namespace fusewire {

/// Has ATen compute `externOp`, and returns memory that holds the result in the layout of `wanted`.
/// That is fresh if the routine allocates its result, and the address of `wanted` is then ignored.
c10::Storage runAten(const ExternOp& externOp, Device device, std::span<const ArrayView> operands,
                     const Scalar* scalars, const ArrayView& wanted);

}  // namespace fusewire
