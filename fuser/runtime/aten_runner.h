#pragma once

#include <torch/csrc/jit/runtime/interpreter.h>

#include "fuser/runtime/frame.h"

namespace fusewire {

/// Runs some of a group's instructions in TorchScript's interpreter, so that they do, and raise,
/// what they would without Fusewire.
class AtenRunner {
 public:
  AtenRunner(const Subgraph& subgraph, Program::Range range);

  void run(Frame& frame) const;

 private:
  size_t end_;
  std::vector<ValueId> inputs_;
  std::vector<ValueId> outputs_;
  torch::jit::Code code_;
};

}  // namespace fusewire
