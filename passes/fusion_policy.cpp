#include "passes/fusion_policy.h"

#include <algorithm>

#include "passes/nodes.h"

namespace fusewire {

NodeRole roleOfBlock(const torch::jit::Block* block,
                     const std::function<NodeRole(const torch::jit::Node*)>& roleOf) {
  NodeRole result = NodeRole::Free;
  for (const torch::jit::Node* node : block->nodes()) {
    const NodeRole role = isConstantNode(node) ? NodeRole::Free : roleOf(node);
    if (role == NodeRole::Unfusible) {
      return role;
    }
    result = std::max(result, role);
  }
  return result;
}

}  // namespace fusewire
