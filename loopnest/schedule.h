#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <unordered_set>
#include <variant>
#include <vector>

#include "loopnest/finalize/extract_kernel.h"
#include "loopnest/fusion/clustering.h"
#include "loopnest/memory/workspace_plan.h"
#include "loopnest/schedulers/gpu/alignment.h"
#include "loopnest/target.h"
#include "tensorexpr/ir/builders.h"

namespace fusewire {

struct ScheduleOptions {
  TargetOf targetOf;
  Misalignments misalignments;
  /// Of the CPU: a uniform `Index`. Only speed depends on it.
  Expr threads = indexConstant(1);
  /// Keep half-precision intermediates in float32, and allow contraction.
  bool relaxed = false;
  std::optional<uint64_t> randomTransformSeed;
  /// Gets the name of each pass over the stages, and its result.
  std::function<void(const char* pass, const std::vector<Stage>&)> afterPass;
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

struct CallStep {
  Device device;
  LibraryCall call;
};

using Step = std::variant<KernelStep, CallStep>;

/// What a step is for, alone or with its neighbours.
struct StepPurpose {
  std::vector<std::string> stored;  ///< The stages that it stores or checks.
  std::vector<std::string> computed;
  std::vector<Materialization> materializations;
};

/// Its steps use inputs, outputs and temporaries, by their buffers' names.
struct Schedule {
  std::vector<Step> steps;
  std::vector<Workspace> workspaces;
  /// The temporaries that ATen allocates, as results of its calls. The rest are in the workspaces.
  std::vector<Temporary> madeByAten;
  std::vector<StepPurpose> purposes;  ///< By step.
  /// The stages whose work has moved into the one that read them, and their call with it.
  std::unordered_set<std::string> absorbed;
};

/// From tensor expressions to verified kernels and library calls that fill the buffers named in
/// `outputs`.
Schedule schedule(std::vector<Stage> stages, const std::unordered_set<std::string>& outputs,
                  const ScheduleOptions& options, Assumptions& assume);

}  // namespace fusewire
