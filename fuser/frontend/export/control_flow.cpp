#include "fuser/frontend/export/control_flow.h"

#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>

namespace fusewire::pt2 {
namespace {

using torch::jit::Stack;

void setAutocast(const Autocast& mode) {
  at::autocast::set_autocast_enabled(mode.device, mode.isOn);
  at::autocast::set_autocast_dtype(mode.device, mode.dtype);
}

}  // namespace

Action condAction(Bodies bodies) {
  return [bodies = std::move(bodies)](Stack& stack) {
    const bool holds = isSet(stack.front());
    stack.erase(stack.begin());
    bodies[holds ? 0 : 1]->run(stack);
  };
}

Action autocastAction(const Autocast& mode, Bodies bodies) {
  return [mode, bodies = std::move(bodies)](Stack& stack) {
    const Autocast before{mode.device, at::autocast::is_autocast_enabled(mode.device),
                          at::autocast::get_autocast_dtype(mode.device)};
    const bool wasCaching = at::autocast::is_autocast_cache_enabled();
    const auto restore = c10::make_scope_exit([&] {
      setAutocast(before);
      at::autocast::set_autocast_cache_enabled(wasCaching);
    });
    setAutocast(mode);
    at::autocast::set_autocast_cache_enabled(false);  // Nothing would clear it.
    bodies[0]->run(stack);
  };
}

}  // namespace fusewire::pt2
