#pragma once

#include <map>

#include "fuser/frontend/torchscript/graph_code.h"
#include "fuser/runtime/frame.h"
#include "tensorexpr/support/mutex.h"

namespace fusewire {

/// Runs the nodes of some of a group's instructions, so that they do, and raise, what they would
/// without Fusewire.
class AtenRunner {
 public:
  AtenRunner(const Subgraph& subgraph, Program::Range range);

  /// Finishes the frame if the range reaches the end of the program.
  void run(Frame& frame) const;

 private:
  size_t end_;
  bool isLast_;
  std::vector<ValueId> inputs_;
  std::vector<ValueId> outputs_;
  size_t ignoredOutputCount_ = 0;
  GraphCode code_;
};

/// One runner for each range, so that the groups within a block have one set of plans.
class AtenRunners {
 public:
  explicit AtenRunners(const Subgraph& subgraph) : subgraph_(&subgraph) {}

  /// Takes a lock. The result lives as long as this does.
  const AtenRunner& runnerFor(Program::Range range);

 private:
  const Subgraph* subgraph_;
  Mutex mutex_;
  std::map<Program::Range, AtenRunner> runners_;
};

}  // namespace fusewire
