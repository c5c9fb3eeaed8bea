#pragma once

// What FUSEWIRE_DUMP prints, on standard error.

#include <chrono>
#include <string>
#include <vector>

#include "fuser/support/options.h"
#include "loopnest/schedule.h"
#include "tensorexpr/backend.h"
#include "tensorexpr/ir/stage.h"

namespace fusewire {

/// Prints `text` if the options ask for dumps of this `kind`.
void dump(const Options& options, const std::string& kind, const std::string& text);

void dumpStages(const Options& options, const std::string& kind, const std::vector<Stage>& stages,
                const std::string& title = "");
/// See `ScheduleOptions::noteDecision`.
void dumpDecision(const Options& options, const char* scheduler, const std::string& stage,
                  const char* reason);

void dumpMaterializations(const Options& options, const Schedule& schedule);
void dumpSteps(const Options& options, const Schedule& schedule);
void dumpKernel(const Options& options, const Kernel& kernel, const Backend& backend);

/// Times the phases of making a plan, for the `time` dump and for `stats`.
class PhaseTimer {
 public:
  explicit PhaseTimer(const Options& options) : options_(&options) {}

  /// Ends a phase and starts the next.
  void finish(const std::string& phase);

 private:
  using Clock = std::chrono::steady_clock;

  const Options* options_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace fusewire
