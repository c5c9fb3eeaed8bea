#pragma once

#include <memory>

#include "fuser/library/onednn/primitive.h"

namespace fusewire {

/// All threads share the primitives that were used lately, up to a bound on their bytes.
std::shared_ptr<const Primitive> primitiveFor(const OneDnnCall& call);

}  // namespace fusewire
