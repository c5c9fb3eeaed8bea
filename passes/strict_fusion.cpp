#include "passes/strict_fusion.h"

#include <torch/csrc/jit/frontend/error_report.h>

#include <ranges>
#include <sstream>
#include <vector>

#include "passes/nodes.h"

namespace fusewire {

using torch::jit::Node;

namespace {

bool entersStrictFusion(const Node* node) {
  if (node->kind() != c10::prim::Enter) {
    return false;
  }
  const auto type = node->input()->type()->cast<c10::ClassType>();
  // Saving and loading may put a mangled part between the prefix and the name.
  const c10::QualifiedName name = type->name().value_or(c10::QualifiedName("unnamed"));
  return name.name() == "strict_fusion" && name.prefix().starts_with("__torch__.torch.jit");
}

bool isBookkeeping(const Node* node, const FusionPolicy& policy) {
  return isConstantNode(node) || node->kind() == c10::prim::GetAttr ||
         node->kind() == c10::prim::TupleConstruct || policy.roleOf(node) == NodeRole::Free;
}

/// Throws unless the nodes from `enter` to its `Exit` are one group at most. Returns the `Exit`.
Node* checkRegion(Node* enter, const FusionPolicy& policy) {
  int groupCount = 0;
  std::ostringstream groups;
  std::ostringstream unfused;
  Node* node = enter->next();
  for (; node->kind() != c10::prim::Exit || node->input() != enter->input(); node = node->next()) {
    TORCH_INTERNAL_ASSERT(node->kind() != c10::prim::Return, "strict_fusion has no Exit");
    if (isGroupNode(node)) {
      ++groupCount;
      groups << *node << '\n';
    } else if (!isBookkeeping(node, policy)) {
      const c10::FunctionSchema* schema = node->maybeSchema();
      unfused << '\t' << (schema != nullptr ? toString(*schema) : node->kind().toQualString())
              << '\n';
    }
  }
  const torch::jit::ErrorReport report(enter->input()->node()->sourceRange());
  if (groupCount > 1) {
    throw torch::jit::ErrorReport(report << "Found multiple fusions: \n" << groups.str());
  }
  if (!unfused.view().empty()) {
    throw torch::jit::ErrorReport(report << "Found unfused operators: \n" << unfused.str());
  }
  return node;
}

void replaceByNone(Node* node) {
  if (node->hasUses()) {
    Node* none = node->owningGraph()->createNone()->insertBefore(node);
    node->output()->replaceAllUsesWith(none->output());
  }
  node->destroy();
}

}  // namespace

void enforceStrictFusion(torch::jit::Block* block, const FusionPolicy& policy) {
  std::vector<Node*> enters;
  std::ranges::copy_if(allNodesIn(block), std::back_inserter(enters), entersStrictFusion);
  // Inner blocks go first, so that outer ones do not count them as unfused.
  for (Node* enter : std::views::reverse(enters)) {
    replaceByNone(checkRegion(enter, policy));
    replaceByNone(enter);
  }
}

}  // namespace fusewire
