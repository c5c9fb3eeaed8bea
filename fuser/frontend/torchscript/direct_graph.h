#pragma once

// The way in for `torch.compile`. TorchScript's executor would run a graph unfused once, rewrite it
// in ways that change results, and change the types of exceptions. So the Python package only has
// it run one `fusewire::DirectGraph` node, once. The node has the graph as `attr::Subgraph`, and as
// `attr::train` whether that is part of a training step. It returns a module whose method `run`
// takes the graph's inputs and gives a list of its outputs.

#include <torch/csrc/jit/ir/ir.h>

#include <memory>

namespace fusewire {

using GraphPass = void (*)(std::shared_ptr<torch::jit::Graph>&);

/// What such a node does. The method runs the graph as `makeGroups` leaves it.
torch::jit::Operation makeDirectOperation(const torch::jit::Node* node, GraphPass makeGroups);

}  // namespace fusewire
