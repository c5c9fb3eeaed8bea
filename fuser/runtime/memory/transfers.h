#pragma once

// What the host does to a plan's memory between its steps. On a GPU it is in the order of torch's
// current stream.

#include "tensorexpr/ir/stage.h"

namespace fusewire {

void copyBytes(Device device, void* target, void* source, int64_t bytes);

/// Waits for the steps before it.
Scalar readElement(Device device, DType dtype, void* address);

}  // namespace fusewire
