#pragma once

// Which stages are stored, and which share their loops.
//
// Stages are visited from the last to the first, so when one is reached it is known where it is
// read: by which groups, at which indices. It is then either inlined at those places or stored. A
// stored stage joins a group of the same sizes and layout if that runs no later than all its
// readers, and else starts one. Either way its own loads become reads of earlier stages.
//
// A reduction is inlined too, as a fold of the group that reads it, if that repeats none of its
// work and the group can run over its terms: in the loops along which the read stays the same, or
// in new ones if there are none. And a stage that must be stored anyway joins the first group that
// reads each of its elements once, whatever that group's sizes.
//
// A scan or a sort is a fold whose reader runs along its lines. A scatter has a group to itself,
// over its updates, which takes in producers and checks as any other does.

#include <string>
#include <vector>

#include "loopnest/analysis/reduction_nest.h"
#include "loopnest/buffer_names.h"
#include "loopnest/target.h"
#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// A stored stage that a later kernel loads, and why that kernel does not compute it.
struct Split {
  std::string stage;
  const char* reason = nullptr;
};

/// The work of one kernel, or else one stored stage that is a library call.
struct KernelGroup {
  Device device;
  /// Perfect nests, with all inlining done. None touches an element that another writes.
  Stmts nests;
  std::vector<ReductionNest> reductions;  ///< Likewise.
  /// The work is the scatter of the one stored stage, whose pieces an earlier group has stored. It
  /// is all in `reductions`, with or without folds.
  bool scatters = false;
  std::vector<const Stage*> stored;
  std::vector<std::string> computed;  ///< All stages that it works out, stored or not.
  std::vector<Split> splits;
};

/// In the order of their first loads.
std::vector<std::string> buffersReadBy(const KernelGroup& group);

/// The groups that compute the buffers named in `outputs` and run all checks, in order.
std::vector<KernelGroup> groupStages(const std::vector<Stage>& stages, const BufferNames& outputs,
                                     const TargetOf& targetOf, Assumptions& assume);

}  // namespace fusewire
