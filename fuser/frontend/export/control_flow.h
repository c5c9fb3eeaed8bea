#pragma once

// What runs the nodes that have bodies and are no loops. Each action finds the node's captures at
// the top of its stack, and passes them on to every run of a body.

#include "fuser/frontend/export/graph.h"

namespace fusewire::pt2 {

/// Takes a predicate, by which it runs the first body or the second.
Action condAction(Bodies bodies);

/// Takes that many tensors, and scans them along their first dimension. As in eager, the body
/// combines many pairs of items in each run, and the same pairs.
Action associativeScanAction(size_t sequences, Bodies bodies);

struct Autocast {
  c10::DeviceType device = c10::kCPU;
  bool isOn = false;
  c10::ScalarType dtype = c10::kBFloat16;
};

/// Runs the body once, in that mode.
Action autocastAction(const Autocast& mode, Bodies bodies);

}  // namespace fusewire::pt2
