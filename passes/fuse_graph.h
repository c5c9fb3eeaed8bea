#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

namespace fusewire {

/// What a node would be to a fusion group.
enum class NodeRole : uint8_t {
  Unfusible,
  Free,       ///< Touches no tensor data: views, sizes, scalars and lists.
  Work,       ///< Passes over tensor data.
  Composite,  ///< Stands for operators that fuse with one another, so is worth a group by itself.
};

struct FusionPolicy {
  /// Sees no tensor's dtype, device or sizes, and is not asked about constants. A fusible `If` or
  /// `Loop` enters a group whole and counts as one node. Those of its blocks that are not wholly
  /// fusible get groups of their own.
  std::function<NodeRole(const torch::jit::Node*)> roleOf;
  int minGroupSize;  ///< Counts `Work` nodes.
  int maxGroupSize;  ///< Counts all nodes but constants.
};

/// `Unfusible` if any of its nodes is, and else the last of their roles.
NodeRole roleOfBlock(const torch::jit::Block* block,
                     const std::function<NodeRole(const torch::jit::Node*)>& roleOf);

/// A constant, or the placeholder that a branch gives for a value that it never computes.
bool isConstantNode(const torch::jit::Node* node);

/// Of either kind.
bool isGroupNode(const torch::jit::Node* node);

/// `fusewire::FusionGroup`: returns fresh values that alias nothing, and has no other effect.
/// Its operator must be registered as `PURE_FUNCTION`.
c10::Symbol pureGroupKind();

/// `fusewire::ConservativeFusionGroup`: may write to its inputs, return aliases, read attributes,
/// draw random numbers or raise on purpose. Its operator must be registered as `CONSERVATIVE`.
c10::Symbol conservativeGroupKind();

/// The whole pre-pass. Replaces runs of fusible nodes, in all blocks, by group nodes that hold them
/// in their `attr::Subgraph`, and returns the number of groups made. A group must behave as its
/// nodes do when run in order. It has its own copies of the constants that nothing writes to, and
/// may have no inputs or no outputs.
///
/// Profile nodes and the tensor types left by tracing are removed: they say nothing about later
/// calls, and without them PyTorch's own fusers leave the rest of the graph alone.
///
/// Throws `torch::jit::ErrorReport`, meant for the user, if a `torch.jit.strict_fusion` block does
/// not become one group. After any other exception the graph still computes what it did.
size_t fuseGraph(std::shared_ptr<torch::jit::Graph>& graph, const FusionPolicy& policy);

}  // namespace fusewire
