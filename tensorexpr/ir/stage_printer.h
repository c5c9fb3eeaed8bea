#pragma once

#include <string>

#include "tensorexpr/ir/stage.h"

namespace fusewire {

/// The plainest loops that compute `stage`, or else a line that says what does.
std::string toString(const Stage& stage);

}  // namespace fusewire
