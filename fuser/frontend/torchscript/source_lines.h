#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <vector>

#include "fuser/explain/explanation.h"

namespace fusewire {

/// Where `node` was written, and then each call that it was inlined from.
std::vector<Explanation::SourceLine> sourceLinesOf(const torch::jit::Node* node);

}  // namespace fusewire
