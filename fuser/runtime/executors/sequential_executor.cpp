#include "fuser/runtime/executors/sequential_executor.h"

#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "fuser/runtime/executors/thread_pool.h"
#include "fuser/runtime/executors/thread_team.h"
#include "fuser/runtime/memory/allocation.h"
#include "fuser/support/activity.h"
#include "fuser/testing/faults.h"

namespace fusewire {

namespace {

/// How many of `steps` launch kernels on the CPU before any does something else.
size_t countCpuLaunches(std::span<const BoundStep> steps) {
  const auto isOther = [](const BoundStep& step) { return !step.planned->isCpuKernel(); };
  return std::ranges::find_if(steps, isOther) - steps.begin();
}

}  // namespace

bool SequentialExecutor::run(std::span<const BoundStep> steps) {
  constexpr size_t kMinLaunchesForTeam = 3;
  if (onTeam_ != nullptr) {
    return std::ranges::all_of(steps,
                               [&](const BoundStep& step) { return runStep(step, onTeam_); });
  }
  while (!steps.empty()) {
    const uint64_t before = countSharedLoops();
    if (!runStep(steps.front(), runOnAtenThreads)) {
      return false;
    }
    steps = steps.subspan(1);
    // A kernel that has used threads tells of more to come, and a small plan starts none.
    const size_t count = countSharedLoops() != before ? countCpuLaunches(steps) : 0;
    if (count >= kMinLaunchesForTeam) {
      if (!withTeam([&] { return run(steps.first(count)); })) {
        return false;
      }
      steps = steps.subspan(count);
    }
  }
  return true;
}

bool SequentialExecutor::withTeam(c10::function_ref<bool()> work) {
  if (onTeam_ != nullptr) {
    return work();
  }
  const auto dismiss = c10::make_scope_exit([this] { onTeam_ = nullptr; });
  bool passes = true;
  runWithTeam([&](ParallelFor onTeam) {
    onTeam_ = onTeam;
    passes = work();
  });
  return passes;
}

bool SequentialExecutor::runStep(const BoundStep& step, ParallelFor parallelFor) {
  if (timer_ != nullptr) [[unlikely]] {
    timer_->start();
  }
  if (const auto* bound = std::get_if<BoundCall>(&step.work)) {
    call(*bound);
  } else if (!launch(std::get<BoundLaunch>(step.work), parallelFor)) {
    return false;
  }
  if (timer_ != nullptr) [[unlikely]] {
    const auto* launched = std::get_if<BoundLaunch>(&step.work);
    timer_->stop(step.planned, launched != nullptr ? launched->kernel : nullptr);
  }
  noteFinished({step.planned, 1});
  return true;
}

void SequentialExecutor::noteFinished(std::span<const PlannedStep> steps) {
  for (const PlannedStep& step : steps) {
    for (const MemoryId memory : step.released) {
      memory_->release(memory);
    }
    hasWrittenInput_ = hasWrittenInput_ || step.writesInput;
  }
}

bool SequentialExecutor::launch(BoundLaunch bound, ParallelFor parallelFor) {
  bound.arguments.parallelFor = parallelFor;
  RECORD_USER_SCOPE("fusewire::" + bound.kernel->kernel.name);
  failIfInjected(Fault::Launching);
  counters.kernelLaunches.add();
  return bound.kernel->compiled->run(bound.arguments);
}

void SequentialExecutor::call(const BoundCall& bound) {
  const ExternOp& externOp = bound.planned->externOp;
  RECORD_USER_SCOPE("fusewire::" + nameOf(externOp));
  failIfInjected(Fault::Library);
  c10::Storage allocated = externKernelFor(externOp.library).run(bound);
  hasCalledRng_ = hasCalledRng_ || externOp.rng() != nullptr;
  if (externOp.allocatesResult()) {
    const MemoryId memory = bound.planned->result.memory;
    const PlannedLayout& whole = plan_->allocations[memory - plan_->inputTensorCount].layout;
    memory_->adopt(memory, tensorOn(std::move(allocated), bound.result.dtype, host_->sizes(whole),
                                    host_->strides(whole)));
  }
}

}  // namespace fusewire
