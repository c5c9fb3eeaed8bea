#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include "fuser/frontend/common/definitions.h"
#include "fuser/program/program.h"
#include "fuser/support/options.h"
#include "passes/fusion_policy.h"

namespace fusewire {

bool holdsTensors(const c10::TypePtr& type);
/// Whether it takes or returns any.
bool involvesTensors(const torch::jit::Node* node);

/// What `node` does, without its values or any positions.
Instruction readNode(const torch::jit::Node* node, const Options& options);

/// The user's definition of the operator, or null. It counts only if there is no lowering.
std::shared_ptr<const Definition> definitionOf(const torch::jit::Node* node,
                                               const Options& options);

/// By the lowering table and users' definitions.
NodeRole roleOf(const torch::jit::Node* node, const Options& options);

/// For a node without blocks whose role is `Unfusible`.
const char* whyUnfusible(const torch::jit::Node* node, const Options& options);

}  // namespace fusewire
