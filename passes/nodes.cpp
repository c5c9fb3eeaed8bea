#include "passes/nodes.h"

namespace fusewire {

using torch::jit::Block;
using torch::jit::Node;

namespace {

void appendWithNestedNodes(Node* node, std::vector<Node*>& nodes) {
  nodes.push_back(node);
  for (Block* block : node->blocks()) {
    for (Node* inner : block->nodes()) {
      appendWithNestedNodes(inner, nodes);
    }
    nodes.push_back(block->return_node());
  }
}

}  // namespace

std::vector<Node*> withNestedNodes(Node* node) {
  std::vector<Node*> nodes;
  appendWithNestedNodes(node, nodes);
  return nodes;
}

std::vector<Node*> allNodesIn(Block* block) {
  std::vector<Node*> nodes;
  for (Node* node : block->nodes()) {
    appendWithNestedNodes(node, nodes);
  }
  return nodes;
}

bool isConstantNode(const Node* node) {
  return node->kind() == c10::prim::Constant || node->kind() == c10::prim::Uninitialized;
}

bool isGroupNode(const Node* node) {
  return node->kind() == pureGroupKind() || node->kind() == conservativeGroupKind();
}

c10::Symbol pureGroupKind() {
  static const auto kKind = c10::Symbol::fromQualString("fusewire::FusionGroup");
  return kKind;
}

c10::Symbol conservativeGroupKind() {
  static const auto kKind = c10::Symbol::fromQualString("fusewire::ConservativeFusionGroup");
  return kKind;
}

}  // namespace fusewire
