#pragma once

#include <memory>

#include "tensorexpr/backend.h"

namespace fusewire {

/// The reference back end. It runs any scheduled kernel on host memory, GPU schedules included,
/// and throws an `InternalError` for an access that is out of bounds or wrongly called aligned.
std::unique_ptr<Backend> makeInterpreter();

}  // namespace fusewire
