#pragma once

#include <torch/csrc/jit/ir/ir.h>

namespace fusewire {

/// Whether `node` holds a loop and needs a second use of its output to be safe in a changed graph.
///
/// TorchScript's interpreter may run a node that has one output, with one use, in the midst of
/// loading that user's arguments. In `f(t, loop(t))` it then takes the loop's use of `t` for the
/// last, and the second iteration finds `None`. Joining or moving nodes can bring that about.
bool mayBeInlinedLoop(torch::jit::Node* node);

}  // namespace fusewire
