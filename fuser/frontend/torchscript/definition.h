#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <string>

#include "fuser/frontend/common/definitions.h"

namespace fusewire {

/// The arguments are those of `registerDecomposition`. Throws a `c10::Error` that is meant for the
/// user.
Definition makeDefinition(const std::string& op, torch::jit::Graph& graph);

}  // namespace fusewire
