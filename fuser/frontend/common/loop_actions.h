#pragma once

// What runs `while_loop`, `scan` and `map` where no plan does. Each action finds the captures at
// the top of its stack, and passes them on to every run of a body.

#include <memory>
#include <vector>

#include "fuser/runtime/fallback/dispatcher_fallback.h"

namespace fusewire {

class Group;
using Bodies = std::vector<std::shared_ptr<Group>>;

/// A loop takes `carried` values, then `sequences` tensors of one length, then its captures.
///
/// Without sequences it has two bodies. The second updates the carried values for as long as the
/// first gives true. With sequences it has one, which takes a row of each in their place, and gives
/// new carried values and a row of each other result.
struct LoopForm {
  size_t carried = 0;
  size_t sequences = 0;
};

Action loopAction(LoopForm form, Bodies bodies);

/// Of a number or a tensor.
bool isSet(const c10::IValue& predicate);

}  // namespace fusewire
