#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include "passes/fusion_policy.h"

namespace fusewire {

/// Throws `torch::jit::ErrorReport`, with PyTorch's headings, unless all the tensor work of each
/// `with torch.jit.strict_fusion():` in or below `block` is in one group. Then removes the `with`,
/// because PyTorch's own check, which runs later, accepts only its own fusers' groups.
void enforceStrictFusion(torch::jit::Block* block, const FusionPolicy& policy);

}  // namespace fusewire
