#include "passes/inlined_loops.h"

#include <algorithm>

#include "passes/nodes.h"

namespace fusewire {

bool mayBeInlinedLoop(torch::jit::Node* node) {
  const auto isLoop = [](const torch::jit::Node* inner) {
    return inner->kind() == c10::prim::Loop;
  };
  return !node->blocks().empty() && node->outputs().size() == 1 && node->hasUses() &&
         std::ranges::any_of(withNestedNodes(node), isLoop);
}

}  // namespace fusewire
