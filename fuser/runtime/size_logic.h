#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <functional>

namespace fusewire {

/// Whether `node` is an `If` or a `Loop` that a plan can follow while it is made, such as the
/// checks of sizes in `torch.nn.functional`. Such a node passes over no tensor data. Where it would
/// raise or warn, the plan refuses it and ATen does that.
///
/// `isFree` says whether a node without blocks has a lowering that touches no tensor data.
bool isSizeLogic(const torch::jit::Node* node,
                 const std::function<bool(const torch::jit::Node*)>& isFree);

}  // namespace fusewire
