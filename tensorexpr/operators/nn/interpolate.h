#pragma once

#include <string_view>
#include <vector>

#include "tensorexpr/lowering/call.h"

namespace fusewire {

struct ResizingCall {
  std::string_view op;
  std::vector<Argument> arguments;
};

/// The call that `aten::__interpolate` makes.
ResizingCall resizingCallOf(Call& call);

}  // namespace fusewire
