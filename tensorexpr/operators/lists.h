#pragma once

// Operators that take lists apart and put them together, whatever they hold.

#include <optional>

#include "tensorexpr/lowering/call.h"

namespace fusewire {

/// Most share their name with an operator on tensors or numbers, so they are found by their first
/// argument. Returns nothing if that is not a list, or if no such operator has this `name`.
std::optional<Value> lowerListCall(std::string_view name, Call& call);

}  // namespace fusewire
