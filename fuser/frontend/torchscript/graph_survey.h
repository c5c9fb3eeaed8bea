#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <memory>
#include <unordered_map>

#include "fuser/explain/survey.h"

namespace fusewire {

/// The groups that have run, by their subgraphs.
using GroupModules = std::unordered_map<const torch::jit::Graph*, std::shared_ptr<const Module>>;

/// Lists the nodes of an optimised graph, with the programs of its groups in their places.
void surveyGraph(torch::jit::Graph& graph, const GroupModules& groups, Survey& survey);

}  // namespace fusewire
