#include "passes/effects.h"

#include <algorithm>
#include <string_view>
#include <unordered_set>

#include "passes/nodes.h"

namespace fusewire {

using torch::jit::Node;
using torch::jit::Value;

namespace {

bool isAtenOperatorIn(const Node* node, const std::unordered_set<std::string_view>& names) {
  return node->kind().is_aten() && names.contains(node->kind().toUnqualString());
}

/// With its flag, it writes to its argument and returns that.
bool isQuantizedRelu6(const Node* node) {
  return node->kind().toQualString() == std::string_view("quantized::relu6");
}

/// Whether `node` can return an argument, or a view of one, though its schema does not say so.
bool hidesAlias(const Node* node) {
  static const std::unordered_set<std::string_view> kNames = {
      "_unsafe_view",    "alpha_dropout",     "atleast_1d",     "atleast_2d",
      "atleast_3d",      "broadcast_tensors", "cartesian_prod", "conj_physical",
      "dequantize",      "dropout",           "einsum",         "feature_alpha_dropout",
      "feature_dropout", "meshgrid",          "sum_to_size",    "to_dense",
      "type_as",         "unsafe_chunk",      "unsafe_split",   "unsafe_split_with_sizes"};
  return isAtenOperatorIn(node, kNames) || isQuantizedRelu6(node);
}

/// Whether `node` can write, as to running statistics, without alias analysis knowing.
bool hidesWrite(const Node* node) {
  static const std::unordered_set<std::string_view> kNames = {
      "_batch_norm_impl_index", "batch_norm_update_stats", "cudnn_batch_norm", "miopen_batch_norm",
      "native_batch_norm"};
  return isAtenOperatorIn(node, kNames) || isQuantizedRelu6(node);
}

bool mayBeWeights(const Node* constant) {
  if (!constant->hasAttribute(c10::attr::value) ||
      constant->kindOf(c10::attr::value) != torch::jit::AttributeKind::t) {
    return false;
  }
  const at::Tensor& tensor = constant->t(c10::attr::value);
  return tensor.defined() && tensor.dim() >= 2 && tensor.is_floating_point();
}

}  // namespace

Effects::Effects(const std::shared_ptr<torch::jit::Graph>& graph) : aliases_(graph) {
  for (Node* node : allNodesIn(graph->block())) {
    if (node->kind() == c10::prim::Constant) {
      constants_.push_back(node->output());
    } else if (hidesAlias(node)) {
      std::ranges::copy(node->inputs(), std::back_inserter(hiddenAliases_));
      std::ranges::copy(node->outputs(), std::back_inserter(hiddenAliases_));
    }
  }
}

std::vector<Value*> Effects::writes(Node* node) const {
  std::vector<Value*> written;
  for (Node* inner : withNestedNodes(node)) {
    for (Value* input : inner->inputs()) {
      if (hidesWrite(inner) || aliases_.writesToAlias(inner, torch::jit::ValueSet{input})) {
        written.push_back(input);
      }
    }
  }
  return written;
}

bool Effects::hasSideEffects(Node* node) {
  return std::ranges::any_of(withNestedNodes(node), [](const Node* inner) {
    return inner->hasSideEffects() || inner->isNondeterministic();
  });
}

bool Effects::maySetAttribute(Node* node) {
  return std::ranges::any_of(withNestedNodes(node), [](const Node* inner) {
    const c10::Symbol kind = inner->kind();
    return inner->hasSideEffects() && kind != c10::prim::RaiseException && !kind.is_aten();
  });
}

bool Effects::mayOverlap(at::ArrayRef<Value*> left, at::ArrayRef<Value*> right) const {
  return !left.empty() && !right.empty() && aliases_.mayContainAlias(left, right);
}

bool Effects::mayHaveHiddenAlias(at::ArrayRef<Value*> values) const {
  return mayOverlap(values, hiddenAliases_);
}

torch::jit::ValueSet Effects::writtenConstants() const {
  torch::jit::ValueSet written;
  for (const Value* constant : constants_) {
    if (aliases_.hasWriters(constant)) {
      written.insert(constant);
    }
  }
  return written;
}

torch::jit::ValueSet Effects::exposedConstants(torch::jit::Graph& graph) const {
  const auto mayStore = [&](Node* node) {
    const bool editsContainer = !node->inputs().empty() && aliases_.isMutable(node) &&
                                node->input(0)->type()->kind() != c10::TypeKind::TensorType;
    return editsContainer || (node->blocks().empty() && maySetAttribute(node));
  };
  const bool storesValues = std::ranges::any_of(allNodesIn(graph.block()), mayStore);
  torch::jit::ValueSet exposed = writtenConstants();
  for (Value* constant : constants_) {
    if (mayBeWeights(constant->node()) &&
        (mayOverlap(constant, graph.outputs()) || mayHaveHiddenAlias(constant) ||
         (storesValues && aliases_.escapesScope(constant)))) {
      exposed.insert(constant);
    }
  }
  return exposed;
}

}  // namespace fusewire
