#include "fuser/runtime/segment.h"

#include <torch/csrc/jit/api/module.h>

#include "fuser/activity.h"
#include "fuser/process.h"
#include "fuser/runtime/failures.h"
#include "fuser/runtime/gpu_streams.h"
#include "fuser/runtime/recorder.h"
#include "fuser/runtime/snapshot_taker.h"
#include "tensorexpr/errors.h"

namespace fusewire {
namespace {

bool strategyStartsStatic() {
  for (const auto& [behaviour, depth] : torch::jit::getFusionStrategy()) {
    if (depth > 0) {
      return behaviour == torch::jit::FusionBehavior::STATIC;
    }
  }
  return true;
}

}  // namespace

Segment::Segment(const Subgraph& subgraph, size_t begin, const Options& options,
                 AtenRunners& atenRunners)
    : subgraph_(&subgraph),
      begin_(begin),
      options_(&options),
      atenRunners_(&atenRunners),
      routes_(std::make_shared<Routes>(subgraph.program, begin, options, strategyStartsStatic())) {}

Segment::Lookup Segment::routeFor(InputReader& inputs, PlanRunner& runner) {
  const Route* route = findRoute(inputs, runner);
  if (route == nullptr) {
    if (const char* obstacle = tryToAddRoute(inputs)) {
      return {.obstacle = obstacle};
    }
    route = findRoute(inputs, runner);
  }
  if (route == nullptr) {
    return {.obstacle = "its inputs changed while it was being compiled"};
  }
  if (route->failure) {
    reportFailureOf(*route);
  }
  return {.route = route};
}

const AtenRunner& Segment::refusedBy(const Route& route) {
  return runnerFor(route.plan.refused, refused_[route.position]);
}

const AtenRunner& Segment::restInAten() {
  return runnerFor({begin_, subgraph_->program->size()}, restInAten_);
}

const Route* Segment::findRoute(InputReader& inputs, PlanRunner& runner) const {
  return routes_->find([&](const Route& route) {
    inputs.performAll(*route.reads);
    return runner.accepts(route.plan, inputs.describer());
  });
}

const char* Segment::tryToAddRoute(const InputReader& inputs) {
  constexpr const char* kFull = "it has too many plans";
  constexpr const char* kPending = "it is being compiled in the background";
  if (routes_->all().size() == Routes::kMax) {
    if (!hasOverflowed_.exchange(true)) {
      recordRefusal({subgraph_->program->instructions.at(begin_).name, kFull});
    }
    return kFull;
  }
  if (isExiting()) {
    return "the process is exiting";
  }
  const bool waits = !options_->compilesInBackground || Recorder::current() != nullptr;
  if (!waits && routes_->isAdding()) {
    resumeBackgroundJobs();
    return kPending;
  }
  CallSnapshot call = takeSnapshot(*subgraph_, begin_, inputs.frame(), inputs.ambient());
  try {
    if (isCapturing(call.gpus())) {
      return "nothing is compiled while a CUDA graph is being captured";
    }
    unloadDeadKernels(call.gpus());
  } catch (const InternalError& failure) {
    reportInternalFailure(failure, *options_);
    return "the CUDA driver failed";
  }
  if (!waits) {
    routes_->addLater(std::move(call));
    return kPending;
  }
  routes_->add(call);
  if (isExiting()) {
    waitOutExit();
  }
  return nullptr;
}

/// It is left to a call, since only a caller's thread can raise or give Python a warning.
void Segment::reportFailureOf(const Route& route) {
  if (options_->fallback == Fallback::Never ||
      !hasReportedFailure_[route.position].exchange(true)) {
    reportInternalFailure(InternalError(*route.failure), *options_);
  }
}

const AtenRunner& Segment::runnerFor(Program::Range range, RunnerMemo& memo) {
  const AtenRunner* runner = memo.load(std::memory_order_acquire);
  if (runner == nullptr) {
    runner = &atenRunners_->runnerFor(range);
    memo.store(runner, std::memory_order_release);
  }
  return *runner;
}

}  // namespace fusewire
