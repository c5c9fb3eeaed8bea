#pragma once

#include <c10/core/Storage.h>

#include "fuser/library/array_view.h"
#include "tensorexpr/ir/stage.h"

namespace fusewire {

/// Has ATen compute `externOp` into `wanted`. If the operator `allocatesResult`, this returns
/// memory that holds the result in the layout of `wanted`, whose address is not used.
c10::Storage runAten(const ExternOp& externOp, Device device, std::span<const ArrayView> operands,
                     const Scalar* scalars, const ArrayView& wanted);

}  // namespace fusewire
