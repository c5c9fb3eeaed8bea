#pragma once

#include <memory>

#include "fuser/runtime/fallback/fallback.h"

namespace fusewire {

/// Calls each operator through the dispatcher, as `torch.ops` does, so that an exception keeps its
/// type. It works out lists and arithmetic on numbers itself. The program has no branch or loop.
std::shared_ptr<Fallback> makeDispatcherFallback(std::shared_ptr<const Program> program);

}  // namespace fusewire
