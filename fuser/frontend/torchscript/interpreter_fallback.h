#pragma once

#include <memory>

#include "fuser/frontend/torchscript/subgraph.h"
#include "fuser/runtime/fallback/fallback.h"

namespace fusewire {

/// Runs nodes in TorchScript's interpreter, which knows all their kinds, and whose exceptions show
/// the source line as they do without Fusewire.
std::shared_ptr<Fallback> makeInterpreterFallback(std::shared_ptr<const Subgraph> subgraph);

}  // namespace fusewire
