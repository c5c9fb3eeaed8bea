#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <functional>

#include "passes/fusion_policy.h"

namespace fusewire {

/// The role of a node with blocks, given those of the nodes in them. It is fusible if a plan can
/// follow it while the plan is made:
///
/// - An `If` needs one block that is wholly fusible. ATen runs the other, if that is not and a call
///   takes it. So a check that raises or warns costs nothing until it does.
/// - A `Loop` must count dimensions or the tensors of a list, and pass over no tensor data, like
///   those in the checks of `torch.nn.functional` and in the derivative of `cat`.
NodeRole roleOfControlFlow(const torch::jit::Node* node,
                           const std::function<NodeRole(const torch::jit::Node*)>& roleOf);

}  // namespace fusewire
