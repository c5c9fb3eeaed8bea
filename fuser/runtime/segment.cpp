#include "fuser/runtime/segment.h"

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

}  // namespace

Segment::Segment(const Module& module, size_t begin, const Options& options,
                 std::shared_ptr<OperandVariety> operands)
    : module_(&module),
      begin_(begin),
      options_(&options),
      cache_(std::make_shared<PlanCache>(module.program, begin, options, std::move(operands))) {}

Segment::Lookup Segment::entryFor(InputReader& inputs, PlanRunner& runner) {
  const auto serves = [&](const CacheEntry& entry) {
    inputs.performAll(*entry.sources);
    return runner.accepts(entry.plan, inputs.collector());
  };
  if (const CacheEntry* entry = cache_->find(serves)) {
    return {.entry = entry};
  }
  const CacheEntry* failed = cache_->findFailed(serves);
  if (failed == nullptr || isDueForRetry(*failed)) {
    const char* reason = tryToAddEntry(inputs);
    if (const CacheEntry* entry = reason == nullptr ? cache_->find(serves) : nullptr) {
      return {.entry = entry};
    }
    failed = reason == kPending ? failed : cache_->findFailed(serves);
    if (failed == nullptr) {
      return {.reason =
                  reason != nullptr ? reason : "its inputs changed while it was being compiled"};
    }
  }
  reportFailureOf(*failed);
  return {.entry = failed};
}

const RangeRunner& Segment::refusedBy(const CacheEntry& entry) {
  return runnerFor(entry.plan.refused, refused_[entry.position]);
}

const RangeRunner& Segment::restInAten() {
  return runnerFor({begin_, module_->program->size()}, restInAten_);
}

const RangeRunner& Segment::outside() {
  if (const RangeRunner* runner = outside_.load(std::memory_order_acquire)) {
    return *runner;
  }
  size_t end = begin_;
  while (module_->program->isOutsideAt(end)) {
    end = module_->program->instructions[end].end;
  }
  return runnerFor({begin_, end}, outside_);
}

/// A failure may pass, as a shortage of memory does. Doubling the wait keeps a lasting one cheap.
bool Segment::isDueForRetry(const CacheEntry& failed) {
  return std::has_single_bit(++callsSinceFailure_[failed.position]);
}

const char* Segment::tryToAddEntry(const InputReader& inputs) {
  constexpr const char* kFull = "it has too many plans";
  if (cache_->all().size() == PlanCache::kMax) {
    if (!hasOverflowed_.exchange(true)) {
      recordRefusal({module_->program->instructions.at(begin_).name, kFull});
    }
    return kFull;
  }
  if (cache_->skipsCall()) {
    return "its calls keep needing new plans";
  }
  if (isExiting()) {
    return "the process is exiting";
  }
  const bool waits = !options_->compilesInBackground || Recorder::current() != nullptr;
  if (!waits && cache_->isAdding()) {
    resumeBackgroundJobs();
    return kPending;
  }
  try {
    return waits && isInterrupted() ? kInterrupted : addEntry(inputs, waits);
  } catch (const InternalError& failure) {
    reportInternalFailure(failure, *options_);
  } catch (const std::bad_alloc& failure) {
    reportInternalFailure(failure, *options_);
  }
  return "Fusewire could not start to compile it";
}

const char* Segment::addEntry(const InputReader& inputs, bool waits) {
  CallSnapshot call = takeSnapshot(*module_, begin_, inputs.frame(), inputs.globalState());
  if (isCapturing(call.gpus())) {
    return "nothing is compiled while a CUDA graph is being captured";
  }
  unloadDeadKernels(call.gpus());
  if (!waits) {
    cache_->addLater(std::move(call));
    return kPending;
  }
  guardForkAndExit();
  auto add = [cache = cache_, call = std::move(call)] { cache->add(call); };
  if (!waitUnlessInterrupted(startCompilerThread(std::move(add)))) {
    return kInterrupted;
  }
  if (isExiting()) {
    waitOutExit();
  }
  return nullptr;
}

/// It is left to a call, since only a caller's thread can raise or give Python a warning.
void Segment::reportFailureOf(const CacheEntry& entry) {
  if (options_->fallback == FallbackPolicy::Never ||
      !hasReportedFailure_[entry.position].exchange(true)) {
    reportInternalFailure(InternalError(*entry.failure), *options_);
  }
}

const RangeRunner& Segment::runnerFor(Program::Range range, RunnerMemo& memo) {
  const RangeRunner* runner = memo.load(std::memory_order_acquire);
  if (runner == nullptr) {
    runner = &module_->fallback->runnerFor(range);
    memo.store(runner, std::memory_order_release);
  }
  return *runner;
}

}  // namespace fusewire
