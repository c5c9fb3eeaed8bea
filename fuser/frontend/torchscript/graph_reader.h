#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <memory>

#include "fuser/runtime/module.h"
#include "fuser/support/options.h"

namespace fusewire {

/// Takes any graph. Nothing may change it afterwards.
Module readGraph(std::shared_ptr<torch::jit::Graph> graph, const Options& options);

/// As the body of a `Definition`, which must not depend on today's options and definitions.
Module readDefinitionBody(torch::jit::Graph& graph);

}  // namespace fusewire
