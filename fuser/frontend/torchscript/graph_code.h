#pragma once

// Two ways to run a graph's nodes in order, which differ in what they do to an exception.

#include <torch/csrc/jit/ir/ir.h>

#include <cstdint>
#include <functional>
#include <memory>

namespace fusewire {

enum class Exceptions : uint8_t {
  AsInTorchScript,  ///< The interpreter makes each a `RuntimeError` that shows the source line.
  AsInEager,        ///< Each passes unchanged. The graph must have no blocks, tuples or objects.
};

/// Replaces the graph's inputs, at the top of the stack, by its outputs. Many threads may call it.
using GraphCode = std::function<void(torch::jit::Stack&)>;

/// Nothing may change `graph` afterwards.
GraphCode codeFor(const std::shared_ptr<torch::jit::Graph>& graph, Exceptions exceptions);

/// Takes the top `size` values off the stack.
c10::IValue popList(torch::jit::Stack& stack, const c10::TypePtr& itemType, size_t size);

/// How a group with this subgraph is to raise. A copy of the subgraph does not inherit the mark.
Exceptions exceptionsOf(const torch::jit::Graph& subgraph);
void markAsRaisingAsInEager(torch::jit::Graph& subgraph);

}  // namespace fusewire
