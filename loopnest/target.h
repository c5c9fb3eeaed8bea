#pragma once

#include <functional>

#include "tensorexpr/ir/stage.h"

namespace fusewire {

/// What a schedule needs to know of the hardware.
struct Target {
  bool isGpu = false;
  int vectorBytes = 64;  ///< Of a CPU's registers, or of a GPU thread's widest access.
  bool addsVectorsAtomically = false;  ///< A GPU thread does, for aligned floats.
};

using TargetOf = std::function<Target(Device)>;

}  // namespace fusewire
