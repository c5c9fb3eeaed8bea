#include "fuser/planning/replayable_runs.h"

#include <algorithm>
#include <set>
#include <span>

namespace fusewire {
namespace {

/// Launching a graph takes the host about as long as two kernels do.
constexpr size_t kMinSteps = 3;
/// Ordering the steps of one graph takes time quadratic in their number.
constexpr size_t kMaxSteps = 2048;

/// The CPU, for a step that no graph can hold.
Device gpuOf(const PlannedStep& step) {
  if (const auto* call = std::get_if<PlannedCall>(&step.work)) {
    // A library would have to be captured again in each turn of a loop.
    return call->externOp.isRecordable() && !step.isLate ? call->device : Device();
  }
  return std::get<PlannedLaunch>(step.work).device;
}

std::vector<HostSlot> lateConditionsOf(std::span<const PlannedStep> steps) {
  std::vector<HostSlot> conditions;
  for (const PlannedStep& step : steps) {
    if (step.isLate) {
      std::ranges::transform(std::get<PlannedLaunch>(step.work).variants,
                             std::back_inserter(conditions), &PlannedLaunch::Variant::condition);
    }
  }
  return conditions;
}

}  // namespace

std::vector<ReplayableRun> findReplayableRuns(const std::vector<PlannedStep>& steps,
                                              const Controls& controls) {
  std::vector<ReplayableRun> runs;
  for (size_t begin = 0, end = 0; begin < steps.size(); begin = end) {
    const Device device = gpuOf(steps[begin]);
    std::set<MemoryId> blocks;
    const auto control = std::ranges::upper_bound(controls, begin, {}, &Control::position);
    const size_t limit =
        std::min(begin + kMaxSteps, control == controls.end() ? steps.size() : control->position);
    for (; end < limit && gpuOf(steps[end]) == device; ++end) {
      blocks.insert(steps[end].reads.begin(), steps[end].reads.end());
      blocks.insert(steps[end].writes.begin(), steps[end].writes.end());
    }
    if (!device.isCpu() && end - begin >= kMinSteps) {
      runs.push_back(
          {.begin = begin,
           .end = end,
           .device = device,
           .blocks = {blocks.begin(), blocks.end()},
           .lateConditions = lateConditionsOf(std::span(steps).subspan(begin, end - begin)),
           .graphs = std::make_shared<GraphsSlot>()});
    }
  }
  return runs;
}

}  // namespace fusewire
