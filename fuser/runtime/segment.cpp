#include "fuser/runtime/segment.h"

#include <torch/csrc/jit/api/module.h>

#include <bit>

#include "fuser/explain/recorder.h"
#include "fuser/runtime/executors/gpu_streams.h"
#include "fuser/runtime/failures.h"
#include "fuser/runtime/inputs/snapshot_taker.h"
#include "fuser/support/activity.h"
#include "fuser/support/compiler_thread.h"
#include "fuser/support/interrupts.h"
#include "fuser/support/process.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

constexpr const char* kPending = "it is being compiled in the background";
constexpr const char* kInterrupted = "a signal interrupted the wait for its plan";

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
                 AtenRunners& atenRunners, std::shared_ptr<OperandVariety> operands)
    : subgraph_(&subgraph),
      begin_(begin),
      options_(&options),
      atenRunners_(&atenRunners),
      routes_(std::make_shared<Routes>(subgraph.program, begin, options, strategyStartsStatic(),
                                       std::move(operands))) {}

Segment::Lookup Segment::routeFor(InputReader& inputs, PlanRunner& runner) {
  const auto serves = [&](const Route& route) {
    inputs.performAll(*route.reads);
    return runner.accepts(route.plan, inputs.describer());
  };
  if (const Route* route = routes_->find(serves)) {
    return {.route = route};
  }
  const Route* failed = routes_->findFailed(serves);
  if (failed == nullptr || isDueForRetry(*failed)) {
    const char* obstacle = tryToAddRoute(inputs);
    if (const Route* route = obstacle == nullptr ? routes_->find(serves) : nullptr) {
      return {.route = route};
    }
    failed = routes_->findFailed(serves);
    if (failed == nullptr) {
      return {.obstacle = obstacle != nullptr ? obstacle
                                              : "its inputs changed while it was being compiled"};
    }
  }
  reportFailureOf(*failed);
  return {.route = failed};
}

const AtenRunner& Segment::refusedBy(const Route& route) {
  return runnerFor(route.plan.refused, refused_[route.position]);
}

const AtenRunner& Segment::restInAten() {
  return runnerFor({begin_, subgraph_->program->size()}, restInAten_);
}

/// A failure may pass, as a shortage of memory does. Doubling the wait keeps a lasting one cheap.
bool Segment::isDueForRetry(const Route& failed) {
  return std::has_single_bit(++callsSinceFailure_[failed.position]);
}

const char* Segment::tryToAddRoute(const InputReader& inputs) {
  constexpr const char* kFull = "it has too many plans";
  if (routes_->all().size() == Routes::kMax) {
    if (!hasOverflowed_.exchange(true)) {
      recordRefusal({subgraph_->program->instructions.at(begin_).name, kFull});
    }
    return kFull;
  }
  if (routes_->skipsCall()) {
    return "its calls keep needing new plans";
  }
  if (isExiting()) {
    return "the process is exiting";
  }
  const bool waits = !options_->compilesInBackground || Recorder::current() != nullptr;
  if (!waits && routes_->isAdding()) {
    resumeBackgroundJobs();
    return kPending;
  }
  try {
    return waits && isInterrupted() ? kInterrupted : addRoute(inputs, waits);
  } catch (const InternalError& failure) {
    reportInternalFailure(failure, *options_);
  } catch (const std::bad_alloc& failure) {
    reportInternalFailure(failure, *options_);
  }
  return "Fusewire could not start to compile it";
}

const char* Segment::addRoute(const InputReader& inputs, bool waits) {
  CallSnapshot call = takeSnapshot(*subgraph_, begin_, inputs.frame(), inputs.ambient());
  if (isCapturing(call.gpus())) {
    return "nothing is compiled while a CUDA graph is being captured";
  }
  unloadDeadKernels(call.gpus());
  if (!waits) {
    routes_->addLater(std::move(call));
    return kPending;
  }
  guardForkAndExit();
  auto add = [routes = routes_, call = std::move(call)] { routes->add(call); };
  if (!waitUnlessInterrupted(startCompilerThread(std::move(add)))) {
    return kInterrupted;
  }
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
