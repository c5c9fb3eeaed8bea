#pragma once

// Which stages are stored, and which share their loops.
//
// Stages are visited from the last to the first, so when one is reached it is known where it is
// read: by which groups, at which indices. It is then either inlined at those places or stored. A
// stored stage joins a group of the same sizes and layout if that runs no later than all its
// readers, and else starts one. Either way its own loads become reads of earlier stages.

#include <string>
#include <unordered_set>
#include <vector>

#include "loopnest/target.h"
#include "tensorexpr/assumptions.h"

namespace fusewire {

/// The work of one kernel.
struct KernelGroup {
  Device device;
  /// Perfect nests, with all inlining done. None touches an element that another writes.
  Stmts nests;
  std::vector<const Stage*> stored;
};

/// The groups that compute the buffers named in `outputs` and run all checks, in order.
std::vector<KernelGroup> groupStages(const std::vector<Stage>& stages,
                                     const std::unordered_set<std::string>& outputs,
                                     const TargetOf& targetOf, Assumptions& assume);

}  // namespace fusewire
