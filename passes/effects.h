#pragma once

#include <torch/csrc/jit/ir/alias_analysis.h>
#include <torch/csrc/jit/ir/ir.h>

#include <memory>
#include <vector>

namespace fusewire {

/// What the nodes of a graph do besides returning values. Valid until the graph changes.
/// Questions about a node cover the nodes in its blocks.
class Effects {
 public:
  explicit Effects(const std::shared_ptr<torch::jit::Graph>& graph);

  /// The values whose memory `node` may write to.
  std::vector<torch::jit::Value*> writes(torch::jit::Node* node) const;

  /// Whether `node` raises on purpose, prints, draws random numbers, changes a mode or the like.
  static bool hasSideEffects(torch::jit::Node* node);

  /// Whether `node` may assign to an attribute of some object.
  static bool maySetAttribute(torch::jit::Node* node);

  /// Whether any of `left`, or anything it holds, may share memory with any of `right`.
  bool mayOverlap(at::ArrayRef<torch::jit::Value*> left,
                  at::ArrayRef<torch::jit::Value*> right) const;

  /// Whether any of `values` may have an alias that `mayOverlap` does not know of.
  bool mayHaveHiddenAlias(at::ArrayRef<torch::jit::Value*> values) const;

  /// The constants that some node may write to.
  torch::jit::ValueSet writtenConstants() const;

  /// The written constants, and the matrices and filters of which `graph` may hand out an alias,
  /// through which others could write to them.
  torch::jit::ValueSet exposedConstants(torch::jit::Graph& graph) const;

 private:
  torch::jit::AliasDb aliases_;
  std::vector<torch::jit::Value*> constants_;
  std::vector<torch::jit::Value*> hiddenAliases_;
};

}  // namespace fusewire
