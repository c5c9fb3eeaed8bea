#pragma once

// The controls of tensorexpr/ir/control_flow.h, in terms of a plan's memory and host slots.

#include <variant>
#include <vector>

#include "tensorexpr/interpreter/host_program.h"
#include "tensorexpr/ir/stage.h"

namespace fusewire {

/// A position among the results of a plan's host program. A list takes consecutive ones.
using HostSlot = uint32_t;

/// A block of memory. They are numbered in order: the input tensors, the allocations, the written
/// parts of inputs, the temporaries of each workspace, then the kept copies.
using MemoryId = uint32_t;

/// Computes the slots that wait for the symbols of one control, and tests the assumptions about
/// those.
struct HostUpdate {
  std::vector<HostSlot> inputs;
  HostProgram program;
  std::vector<HostSlot> outputs;
};

struct PlannedRead {
  Device device;
  MemoryId memory = 0;
  DType dtype = DType::Float32;
  HostSlot symbol = 0;
};

/// Each of its three lists has `count` slots.
struct PlannedLoopStart {
  size_t end = 0;  ///< Among the controls.
  size_t count = 0;
  HostSlot symbols = 0;
  HostSlot initial = 0;
  HostSlot next = 0;
  bool hasOnlyCpuKernels = true;
};

struct PlannedLoopEnd {
  struct Carried {
    Device device;
    MemoryId current = 0;
    MemoryId next = 0;
    HostSlot bytes = 0;
  };

  struct Stacked {
    Device device;
    MemoryId part = 0;
    MemoryId whole = 0;
    HostSlot byteOffset = 0;
    HostSlot bytes = 0;
  };

  HostSlot goesOn = 0;
  std::vector<Carried> tensors;
  std::vector<Stacked> stacks;
  std::vector<size_t> items;      ///< Those that its body collects.
  std::vector<MemoryId> renewed;  ///< Their allocations.
};

struct PlannedCollect {
  size_t item = 0;
};

struct PlannedHostCallTurn {
  size_t call = 0;  ///< Among the plan's.
};

struct PlannedControl {
  size_t position = 0;  ///< So many steps come before it.
  std::variant<PlannedRead, PlannedLoopStart, PlannedLoopEnd, PlannedCollect, PlannedHostCallTurn>
      kind;
  HostUpdate update;
  std::vector<MemoryId> lateAllocations;  ///< For the steps up to the next control.
};

}  // namespace fusewire
