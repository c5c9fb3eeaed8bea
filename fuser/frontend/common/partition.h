#pragma once

// Which operators of a straight-line graph share a group. TorchScript's pass decides the same in
// its own IR, where it must also weigh aliases and blocks.

#include <span>
#include <vector>

#include "fuser/program/program.h"

namespace fusewire {

struct Candidate {
  enum class Role : uint8_t {
    Unfusible,
    Free,  ///< It passes over no tensor data, as a view does.
    Work,
    Step,       ///< A plan can call it, which keeps a group whole but is no reason for one.
    Composite,  ///< It is worth a group by itself.
  };

  Role role = Role::Unfusible;
  bool hasEffects = false;  ///< It writes to an argument, or advances a random generator.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
};

/// Candidates that run one after another, by their positions.
struct Stretch {
  std::vector<size_t> members;
  bool isGroup = false;
};

/// All candidates, in the order in which to run them. An unfusible one that needs nothing from the
/// group around it goes ahead of that, and so does not cut it. A group has at least `minWork`
/// candidates that do work.
std::vector<Stretch> partition(std::span<const Candidate> candidates, int minWork);

}  // namespace fusewire
