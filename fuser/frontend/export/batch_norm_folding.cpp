#include <ATen/TensorOperators.h>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "fuser/frontend/export/aliases.h"
#include "fuser/frontend/export/folding.h"

namespace fusewire::pt2 {
namespace {

/// Whether its weights have the output's channels first.
bool isForwardConvolution(const Node& node, const Graph& graph) {
  if (node.calls("convolution.default")) {
    const c10::IValue* transposed = graph.constantAt(node.argument("transposed"));
    return transposed != nullptr && !transposed->toBool();
  }
  return node.name == "aten::conv1d" || node.name == "aten::conv2d" || node.name == "aten::conv3d";
}

bool isInferenceBatchNorm(const Node& node, const Graph& graph) {
  return (node.name == "aten::batch_norm" ||
          node.name == "aten::_native_batch_norm_legit_no_training") &&
         inputsWrittenBy(node, graph).empty();
}

class BatchNormFolder {
 public:
  explicit BatchNormFolder(Graph& graph) : graph_(&graph), uses_(graph.countUses()) {}

  void run() {
    std::unordered_map<Id, Node*> convolutions;  // By their outputs.
    std::vector<bool> isFolded;
    for (Node& node : graph_->nodes) {
      if (node.kind == Node::Kind::Call && isForwardConvolution(node, *graph_)) {
        convolutions[node.outputs.front()] = &node;
      }
      const bool isNorm = node.kind == Node::Kind::Call && isInferenceBatchNorm(node, *graph_);
      const auto found = isNorm ? convolutions.find(node.inputs.front()) : convolutions.end();
      isFolded.push_back(found != convolutions.end() && fold(*found->second, node));
    }
    graph_->removeNodes(isFolded);
  }

 private:
  bool fold(Node& convolution, const Node& norm) {
    const Id between = convolution.outputs.front();
    const c10::IValue* weights = graph_->constantAt(convolution.argument("weight"));
    const c10::IValue* epsilon = graph_->constantAt(norm.argument("eps"));
    const auto isUsed = [&](Id id) { return uses_[id] > 0; };
    if (weights == nullptr || !weights->isTensor() || epsilon == nullptr || uses_[between] != 1 ||
        uses_[*convolution.argument("weight")] != 1 ||
        std::ranges::any_of(std::span(norm.outputs).subspan(1), isUsed)) {
      return false;
    }
    const at::Tensor old = weights->toTensor();
    // Without a batch, the norm's channels would not be the convolution's.
    if (!old.is_floating_point() || old.is_meta() || old.dim() < 3 ||
        std::ssize(graph_->sizesOf(between)) != old.dim()) {
      return false;
    }
    const std::array parameters = {perChannel(convolution, "bias", old, 0),
                                   perChannel(norm, "running_mean", old, std::nullopt),
                                   perChannel(norm, "running_var", old, std::nullopt),
                                   perChannel(norm, "weight", old, 1),
                                   perChannel(norm, "bias", old, 0)};
    if (!std::ranges::all_of(parameters, &at::Tensor::defined)) {
      return false;
    }
    const auto& [bias, mean, variance, gain, shift] = parameters;
    const at::Tensor scale = gain / (variance + epsilon->toDouble()).sqrt();
    std::vector<int64_t> column(old.dim(), 1);
    column.front() = old.size(0);
    const at::Tensor newWeights = (old.to(c10::kDouble) * scale.view(column)).to(old.scalar_type());
    const at::Tensor newBias = ((bias - mean) * scale + shift).to(old.scalar_type());
    if (!newWeights.isfinite().all().item<bool>() || !newBias.isfinite().all().item<bool>()) {
      return false;
    }
    graph_->values[*convolution.argument("weight")].constant = newWeights;
    convolution.inputs[*convolution.op->schema().argumentIndexWithName("bias")] =
        graph_->addConstant(newBias);
    convolution.outputs = {norm.outputs.front()};
    return true;
  }

  /// The argument in float64, with `absent` for `None`. Undefined unless it is a constant with an
  /// element for each channel of `weights`.
  at::Tensor perChannel(const Node& node, const char* name, const at::Tensor& weights,
                        std::optional<double> absent) const {
    const c10::IValue* value = graph_->constantAt(node.argument(name));
    const at::TensorOptions wide = weights.options().dtype(c10::kDouble);
    if (value != nullptr && value->isNone() && absent) {
      return weights.new_full({weights.size(0)}, *absent, wide);
    }
    const bool fits = value != nullptr && value->isTensor() &&
                      value->toTensor().sizes() == weights.sizes().slice(0, 1);
    return fits ? value->toTensor().to(wide) : at::Tensor();
  }

  Graph* graph_;
  std::vector<size_t> uses_;
};

}  // namespace

void foldBatchNorms(Graph& graph) {
  BatchNormFolder(graph).run();
}

}  // namespace fusewire::pt2
