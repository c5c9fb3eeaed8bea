#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <optional>
#include <vector>

#include "fuser/program/source_line.h"

namespace fusewire {

/// Where `node` was written, and then each call that it was inlined from.
std::vector<SourceLine> sourceLinesOf(const torch::jit::Node* node);

/// Those of the node that this thread's interpreter is running, and then those of each call that
/// led there. Nothing outside the interpreter.
std::optional<std::vector<SourceLine>> sourceLinesOfRunningNode();

}  // namespace fusewire
