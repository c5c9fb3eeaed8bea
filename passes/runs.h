#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <vector>

#include "passes/effects.h"
#include "passes/fusion_policy.h"

namespace fusewire {

/// Nodes of one block, in order, that may all run at the place of the last one.
using Run = std::vector<torch::jit::Node*>;

/// The runs that should become groups, in `block` and the blocks below it. Each comes before
/// any that contains it. Changes nothing.
///
/// One scan, in program order, grows a run until it meets an unfusible node that cannot go ahead of
/// it. Here the second `linear` can, so both activations and the product form one run:
///
///     a = linear(x, w);  s = sigmoid(a);  b = linear(x, v);  t = tanh(b);  y = s * t
///
/// A `Free` node that could go ahead joins only if the run uses it and nothing that goes ahead
/// does. So the `t` in `mm(x, w.t())` does not tie the `mm` to the run.
std::vector<Run> findRuns(torch::jit::Block* block, const FusionPolicy& policy,
                          const Effects& effects);

}  // namespace fusewire
