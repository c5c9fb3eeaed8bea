#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <memory>
#include <string>

namespace fusewire {

/// What a user says that an operator computes.
struct Definition {
  c10::FunctionSchema schema;
  /// Calls no function and writes to no input. It has an input for each of the schema's arguments,
  /// and an output for each of its results.
  std::shared_ptr<torch::jit::Graph> graph;
};

/// The arguments are those of `registerDecomposition`. Throws a `c10::Error` that is meant for the
/// user.
Definition makeDefinition(const std::string& op, torch::jit::Graph& graph);

}  // namespace fusewire
