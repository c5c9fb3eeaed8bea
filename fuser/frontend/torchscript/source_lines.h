#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <vector>

#include "fuser/program/source_line.h"

namespace fusewire {

/// Where `node` was written, and then each call that it was inlined from.
std::vector<SourceLine> sourceLinesOf(const torch::jit::Node* node);

}  // namespace fusewire
