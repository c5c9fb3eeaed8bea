#pragma once

// The way in for `torch.compile`. TorchScript's executor would run a graph unfused once, and then
// rewrite it in ways that change results. So the Python package hides its graph from the executor,
// in one `fusewire::DirectGraph` node. The node has the graph as `attr::Subgraph`, as `attr::value`
// a number that no other such node has, and as `attr::train` whether it is part of a training step.

#include <torch/csrc/jit/ir/ir.h>

#include <memory>

namespace fusewire {

using GraphPass = void (*)(std::shared_ptr<torch::jit::Graph>&);

/// What such a node does: it runs its graph as `makeGroups` leaves it.
torch::jit::Operation makeDirectOperation(const torch::jit::Node* node, GraphPass makeGroups);

}  // namespace fusewire
