#pragma once

// Walking and recognising the nodes of a TorchScript graph.

#include <torch/csrc/jit/ir/ir.h>

#include <vector>

namespace fusewire {

/// `node`, then the nodes in its blocks at any depth, their returns included.
std::vector<torch::jit::Node*> withNestedNodes(torch::jit::Node* node);

/// The same for each node of `block`, in order. Its own return is left out.
std::vector<torch::jit::Node*> allNodesIn(torch::jit::Block* block);

/// A constant, or the placeholder that a branch gives for a value that it never computes.
bool isConstantNode(const torch::jit::Node* node);

/// Of either kind below.
bool isGroupNode(const torch::jit::Node* node);

/// `fusewire::FusionGroup`: returns fresh values that alias nothing, and has no other effect.
/// Its operator must be registered as `PURE_FUNCTION`.
c10::Symbol pureGroupKind();

/// `fusewire::ConservativeFusionGroup`: may write to its inputs, return aliases, read attributes,
/// draw random numbers or raise on purpose. Its operator must be registered as `CONSERVATIVE`.
c10::Symbol conservativeGroupKind();

}  // namespace fusewire
