#include "fuser/frontend/torchscript/control_flow.h"

#include <algorithm>
#include <string_view>
#include <unordered_set>

namespace fusewire {
namespace {

bool anyNodeIn(const torch::jit::Block* block, bool (*test)(const torch::jit::Node*)) {
  return std::any_of(block->nodes().begin(), block->nodes().end(), [&](const auto* node) {
    return test(node) || std::ranges::any_of(node->blocks(), [&](const torch::jit::Block* inner) {
             return anyNodeIn(inner, test);
           });
  });
}

/// A group runs its blocks in an interpreter of its own, which cannot suspend the caller's. And
/// `strict_fusion` is looked for only outside groups, as is the fallback of a backward graph, which
/// TorchScript has yet to turn into a function.
bool mustStayOutside(const torch::jit::Node* node) {
  static const std::unordered_set<std::string_view> kNames = {
      "aten::wait",          "prim::CallFunction", "prim::CallMethod",     "prim::Enter",
      "prim::FallbackGraph", "prim::awaitable",    "prim::awaitable_wait", "prim::fork"};
  return kNames.contains(node->kind().toQualString());
}

/// That could not be undone if a later iteration were refused.
bool changesTensor(const torch::jit::Node* node) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  return schema != nullptr && schema->is_mutable() &&
         node->input(0)->type()->kind() != c10::TypeKind::ListType;
}

/// A plan binds each tensor of a list by itself, and so cannot take another in each turn. What
/// `unbind` gives, it selects from the one tensor.
bool picksFromTensors(const torch::jit::Node* node) {
  return node->kind() == c10::aten::__getitem__ &&
         node->output()->type()->kind() == c10::TypeKind::TensorType &&
         node->input(0)->node()->kind() != c10::aten::unbind &&
         node->input(1)->node()->kind() != c10::prim::Constant;
}

/// Each count of iterations takes a plan, so it must not follow sizes or data.
bool followsFromRanks(const torch::jit::Value* value, int depth) {
  const torch::jit::Node* node = value->node();
  const c10::Symbol kind = node->kind();
  if (kind == c10::prim::Constant || kind == c10::aten::dim) {
    return true;
  }
  if (kind == c10::aten::len) {
    const c10::Type& list = *node->input()->type();
    return list == *c10::ListType::ofInts() || list == *c10::ListType::ofTensors();
  }
  return depth > 0 && kind.is_aten() &&
         std::ranges::all_of(node->inputs(), [depth](const torch::jit::Value* input) {
           return input->type()->kind() == c10::TypeKind::IntType &&
                  followsFromRanks(input, depth - 1);
         });
}

bool isCountedLoop(const torch::jit::Node* loop) {
  constexpr int kMaxDepth = 6;
  const torch::jit::Value* goesOn = loop->blocks().front()->outputs().front();
  return goesOn->node()->kind() == c10::prim::Constant &&
         followsFromRanks(loop->input(0), kMaxDepth);
}

}  // namespace

NodeRole roleOfControlFlow(const torch::jit::Node* node,
                           const std::function<NodeRole(const torch::jit::Node*)>& roleOf) {
  const bool isLoop = node->kind() == c10::prim::Loop;
  if (node->kind() != c10::prim::If && !isLoop) {
    return NodeRole::Unfusible;
  }
  NodeRole role = NodeRole::Unfusible;
  for (const torch::jit::Block* block : node->blocks()) {
    if (anyNodeIn(block, mustStayOutside)) {
      return NodeRole::Unfusible;
    }
    role = std::max(role, roleOfBlock(block, roleOf));
  }
  if (!isLoop) {
    return role;
  }
  if (role >= NodeRole::Work) {
    return anyNodeIn(node->blocks().front(), picksFromTensors) ? NodeRole::Unfusible
                                                               : NodeRole::Composite;
  }
  const bool mayUnroll = isCountedLoop(node) && !anyNodeIn(node->blocks().front(), changesTensor);
  return mayUnroll ? role : NodeRole::Unfusible;
}

}  // namespace fusewire
