#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "loopnest/extract_kernel.h"
#include "loopnest/schedulers/gpu_alignment.h"
#include "loopnest/target.h"
#include "loopnest/workspace_plan.h"

namespace fusewire {

struct ScheduleOptions {
  TargetOf targetOf;
  Misalignments misalignments;
  /// Keep half-precision intermediates in float32, and allow contraction.
  bool relaxed = false;
  std::optional<uint64_t> randomTransformSeed;
};

/// One launch: the first of the variants whose condition holds, if any.
struct KernelStep {
  struct Variant {
    Expr condition;
    KernelCall call;
  };

  Device device;
  std::vector<Variant> variants;
};

/// Its kernels use inputs, outputs and the workspaces' slots, by their buffers' names.
struct Schedule {
  std::vector<KernelStep> steps;
  std::vector<Workspace> workspaces;
  std::vector<std::string> splits;  ///< Why each stage that goes through memory does so.
};

/// From tensor expressions to verified kernels that fill the buffers named in `outputs`.
Schedule schedule(const std::vector<Stage>& stages, const std::unordered_set<std::string>& outputs,
                  const ScheduleOptions& options, Assumptions& assume);

}  // namespace fusewire
