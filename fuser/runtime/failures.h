#pragma once

#include <exception>

#include "fuser/support/options.h"

namespace fusewire {

/// For a fault of Fusewire or of its surroundings, after which the caller falls back to ATen. Warns
/// once for each cause, or raises if the options forbid falling back.
void reportInternalFailure(const std::exception& cause, const Options& options);

}  // namespace fusewire
