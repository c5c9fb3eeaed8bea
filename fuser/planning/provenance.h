#pragma once

// Which of a program's instructions each step of a schedule stands for.

#include <string>
#include <vector>

#include "fuser/program/program.h"
#include "loopnest/schedule.h"

namespace fusewire {

struct Provenance {
  /// An instruction's result that a later step loads, and why that step does not compute it.
  struct Stored {
    size_t instruction = 0;
    const char* reason = nullptr;
  };

  std::vector<size_t> instructions;  ///< In order.
  bool onlyRearranges = false;       ///< It copies what their library calls take or give.
  std::vector<Stored> stored;
};

/// One for each step.
std::vector<Provenance> traceSteps(const Schedule& schedule);

/// After their operators, such as "add_sigmoid_mul". The words come from the lowering table.
void nameKernels(Schedule& schedule, const std::vector<Provenance>& provenances,
                 const Program& program);

}  // namespace fusewire
