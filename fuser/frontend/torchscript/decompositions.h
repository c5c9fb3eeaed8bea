#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <memory>

namespace fusewire {

/// A copy of the `Definition::graph` that is registered for the operator of `node`, or null.
std::shared_ptr<torch::jit::Graph> findDecomposition(const torch::jit::Node* node);

}  // namespace fusewire
