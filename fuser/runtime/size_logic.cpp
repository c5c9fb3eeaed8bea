#include "fuser/runtime/size_logic.h"

#include <algorithm>

namespace fusewire {
namespace {

using NodeTest = std::function<bool(const torch::jit::Node*)>;

/// A list would lose its identity on the way through a plan.
bool isNumberOrTensor(const torch::jit::Value* value) {
  const c10::TypeKind kind = value->type()->kind();
  return kind == c10::TypeKind::IntType || kind == c10::TypeKind::FloatType ||
         kind == c10::TypeKind::BoolType || kind == c10::TypeKind::TensorType;
}

/// Each count of iterations takes a plan, so it must not follow sizes or data.
bool followsFromRanks(const torch::jit::Value* value, int depth) {
  const torch::jit::Node* node = value->node();
  const c10::Symbol kind = node->kind();
  if (kind == c10::prim::Constant || kind == c10::aten::dim) {
    return true;
  }
  if (kind == c10::aten::len) {
    return *node->input()->type() == *c10::ListType::ofInts();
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

bool canFollow(const torch::jit::Block* block, const NodeTest& isFree) {
  bool isAllFree = true;
  for (const torch::jit::Node* node : block->nodes()) {
    const c10::Symbol kind = node->kind();
    if (kind == c10::prim::RaiseException) {
      return true;
    }
    // A write could not be undone if a later node were refused.
    const bool writes = node->maybeSchema() != nullptr && node->schema().is_mutable();
    const bool isLight = kind == c10::prim::Constant || kind == c10::aten::format ||
                         kind == c10::aten::warn ||
                         (node->blocks().empty() ? isFree(node) : isSizeLogic(node, isFree));
    isAllFree = isAllFree && isLight && !writes;
  }
  return isAllFree;
}

}  // namespace

bool isSizeLogic(const torch::jit::Node* node, const NodeTest& isFree) {
  const bool hasKnownPath =
      node->kind() == c10::prim::If || (node->kind() == c10::prim::Loop && isCountedLoop(node));
  return hasKnownPath && std::ranges::all_of(node->outputs(), isNumberOrTensor) &&
         std::ranges::all_of(node->blocks(), [&](const torch::jit::Block* block) {
           return canFollow(block, isFree);
         });
}

}  // namespace fusewire
