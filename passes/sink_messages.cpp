#include "passes/sink_messages.h"

#include <algorithm>

#include "passes/nodes.h"

namespace fusewire {
namespace {

bool makesMessage(const torch::jit::Node* node) {
  const c10::Symbol kind = node->kind();
  return (kind == c10::aten::format || kind == c10::aten::add || kind == c10::aten::str) &&
         node->output()->type()->kind() == c10::TypeKind::StringType;
}

bool isUsedOnlyIn(const torch::jit::Value* value, const torch::jit::Block* block) {
  return std::ranges::all_of(
      value->uses(), [&](const torch::jit::Use& use) { return use.user->owningBlock() == block; });
}

/// Only from just before the `If`, so that nothing can change what the message shows.
void sinkInto(torch::jit::Block* branch) {
  torch::jit::Node* node = branch->owningNode()->prev();
  while (isConstantNode(node) || (makesMessage(node) && isUsedOnlyIn(node->output(), branch))) {
    torch::jit::Node* earlier = node->prev();
    if (!isConstantNode(node)) {
      node->moveAfter(branch->param_node());
    }
    node = earlier;
  }
}

}  // namespace

void sinkMessages(torch::jit::Block* block) {
  for (torch::jit::Node* node : block->nodes()) {
    for (torch::jit::Block* inner : node->blocks()) {
      if (node->kind() == c10::prim::If) {
        sinkInto(inner);
      }
      sinkMessages(inner);
    }
  }
}

}  // namespace fusewire
