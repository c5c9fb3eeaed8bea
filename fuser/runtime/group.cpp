#include "fuser/runtime/group.h"

#include <algorithm>

#include "fuser/explain/recorder.h"
#include "fuser/planning/dumps.h"
#include "fuser/program/printer.h"
#include "fuser/runtime/autograd/history.h"
#include "fuser/runtime/failures.h"
#include "fuser/runtime/outputs/output_builder.h"
#include "fuser/support/activity.h"
#include "fuser/support/switches.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Adds the kernels of `plan` that are not yet in `kernels`.
void addKernels(const Plan& plan, std::vector<std::shared_ptr<const SharedKernel>>& kernels) {
  for (const PlannedStep& step : plan.steps) {
    if (const auto* launch = std::get_if<PlannedLaunch>(&step.work)) {
      for (const PlannedLaunch::Variant& variant : launch->variants) {
        if (std::ranges::find(kernels, variant.kernel) == kernels.end()) {
          kernels.push_back(variant.kernel);
        }
      }
    }
  }
}

}  // namespace

/// The thread's working memory, for as long as this lives. A call from within an ATen node finds
/// it taken, and makes its own.
class BorrowedScratch {
 public:
  struct Scratch {
    InputReader inputs;
    PlanRunner runner;
    OutputBuilder outputBuilder;
  };

  BorrowedScratch() : home_(&spare()), scratch_(std::move(*home_)) {
    if (!scratch_) {
      scratch_ = std::make_unique<Scratch>();
    }
  }

  ~BorrowedScratch() {
    scratch_->inputs.release();
    scratch_->runner.clear();
    scratch_->outputBuilder.clear();
    *home_ = std::move(scratch_);
  }

  Scratch* operator->() const { return scratch_.get(); }

 private:
  static std::unique_ptr<Scratch>& spare() {
    thread_local std::unique_ptr<Scratch> scratch;
    return scratch;
  }

  std::unique_ptr<Scratch>* home_;
  std::unique_ptr<Scratch> scratch_;
};

struct Group::Call {
  Frame frame;
  const PreallocatedOutputs* preallocated = nullptr;
  Offered offered = Offered::LastPlan;
  BorrowedScratch scratch;
  Recorder* recorder = Recorder::current();
  bool enteredGroup = false;
  bool ranKernel = false;
  bool ranAten = false;
};

Group::Group(Module module, Options options)
    : options_(std::move(options)),
      module_(std::make_shared<const Module>(std::move(module))),
      program_(module_->program.get()),
      segments_(program_->size() + 1) {
  for (size_t position = 0; position < program_->outputs.size(); ++position) {
    outputPositions_.emplace(program_->outputs[position], position);
  }
  if (options_.dumps.contains("graph")) {
    dump(options_, "graph", toString(*program_));
  }
}

void Group::run(torch::jit::Stack& stack, const PreallocatedOutputs* preallocated,
                Offered offered) {
  Call call{.frame = Frame(*module_, stack), .preallocated = preallocated, .offered = offered};
  const Recorder::Scope scope(call.recorder, module_);
  size_t position = 0;
  do {
    if (program_->isOutsideAt(position)) {
      const RangeRunner& runner = segmentAt(position).outside();
      const Recorder::Scope outside(call.recorder, runner.range(), /*reason=*/nullptr);
      runner.run(call.frame);
      position = runner.range().end;
    } else {
      call.enteredGroup = true;
      position = runSegment(position, call);
    }
  } while (position < program_->size());
  if (call.enteredGroup) {
    (call.ranAten && !call.ranKernel ? counters.fallbackCalls : counters.fusedCalls).add();
  }
}

std::vector<std::shared_ptr<const SharedKernel>> Group::kernels() {
  std::vector<std::shared_ptr<const SharedKernel>> result;
  const std::scoped_lock lock(mutex_);
  for (const std::unique_ptr<Segment>& segment : ownedSegments_) {
    for (const std::unique_ptr<const CacheEntry>& entry : segment->cache().all()) {
      addKernels(entry->plan, result);
    }
  }
  return result;
}

size_t Group::runSegment(size_t begin, Call& call) {
  Segment& segment = segmentAt(begin);
  segment.cache().speculation().noteCall();
  const auto [entry, reason] = lookUp(segment, call);
  if (entry == nullptr) {
    call.scratch->inputs.release();
    runInAten(segment.restInAten(), reason, call);
    return program_->size();
  }
  const Plan& plan = entry->plan;
  if (!plan.compiled.isEmpty() || plan.refused.isEmpty()) {
    const PlanRunner::Outcome outcome = runCompiled(plan, call);
    for (const size_t position : call.scratch->runner.misforeseen()) {
      operands_->noteMisforeseen(position);
      segment.cache().retire(*entry);
    }
    if (outcome == PlanRunner::Outcome::Done) {
      deliverOutputs(*entry, call.scratch->runner.results(plan, *program_), call);
    } else {
      const bool checkFailed = outcome == PlanRunner::Outcome::CheckFailed;
      runInAten(module_->fallback->runnerFor(plan.compiled),
                checkFailed ? "a check failed"
                            : "an input that it writes overlaps another, or a step could not run",
                call);
      if (checkFailed && plan.speculates) {  // ATen would have raised for any other check.
        segment.cache().speculation().noteFailure();
      }
    }
  }
  call.scratch->inputs.release();
  if (!plan.refused.isEmpty()) {
    runInAten(segment.refusedBy(*entry), plan.refusal.c_str(), call);
  }
  return plan.refused.end;
}

Segment::Lookup Group::lookUp(Segment& segment, Call& call) const {
  if (!isEnabled() || options_.fallback == FallbackPolicy::Always) {
    return {.reason = "fusion is switched off"};
  }
  // For each segment anew, since what ATen ran before it may have changed a mode.
  const std::optional<GlobalState> globalState = currentGlobalState();
  if (!globalState) {
    return {.reason = "tracing, torch.func or a dispatch mode must see each operator"};
  }
  call.scratch->inputs.start(call.frame, *globalState);
  return segment.entryFor(call.scratch->inputs, call.scratch->runner);
}

void Group::runInAten(const RangeRunner& runner, const char* reason, Call& call) const {
  const Recorder::Scope scope(call.recorder, runner.range(), reason);
  runner.run(call.frame);
  call.ranAten = true;
}

PlanRunner::Outcome Group::runCompiled(const Plan& plan, Call& call) const {
  const PreallocatedOutputs preallocated = preallocatedFor(plan, call);
  const std::unique_ptr<StepTimer> timer =
      call.recorder == nullptr ? nullptr : std::make_unique<StepTimer>(call.recorder->stopwatch());
  try {
    const PlanRunner::Outcome outcome =
        call.scratch->runner.run(plan, call.scratch->inputs.collector(),
                                 preallocated ? &preallocated : nullptr, timer.get());
    if (outcome == PlanRunner::Outcome::Done) {
      call.ranKernel = call.ranKernel || !plan.steps.empty();
      if (call.recorder != nullptr) {
        call.recorder->notePlan(plan, *timer);
      }
    }
    return outcome;
  } catch (const InternalError& failure) {
    reportInternalFailure(failure, options_);
    return PlanRunner::Outcome::CannotRun;
  }
}

PreallocatedOutputs Group::preallocatedFor(const Plan& plan, const Call& call) const {
  if (call.preallocated == nullptr || plan.derivative) {
    return {};
  }
  if (plan.compiled.end == program_->size() && plan.outputSpec.isDirect) {
    return std::cref(*call.preallocated);
  }
  if (call.offered == Offered::LastPlan) {
    return {};
  }
  return [&](size_t result, c10::IntArrayRef sizes, c10::ScalarType dtype, c10::Device device) {
    const auto output = outputPositions_.find(plan.resultIds[result]);
    return output == outputPositions_.end()
               ? at::Tensor()
               : (*call.preallocated)(output->second, sizes, dtype, device);
  };
}

void Group::deliverOutputs(const CacheEntry& entry, std::span<c10::IValue> results,
                           Call& call) const {
  const Plan& plan = entry.plan;
  if (plan.derivative) {
    recordHistory(*plan.derivative, results.subspan(plan.results.size()), options_);
    results = results.first(plan.results.size());
  }
  const std::span<c10::IValue> values =
      plan.outputSpec.isDirect ? results
                               : call.scratch->outputBuilder.build(
                                     plan.outputSpec, results, call.scratch->runner.collections(),
                                     call.scratch->inputs, *module_);
  if (plan.compiled.end == program_->size()) {
    call.frame.finish(values);
  } else {
    call.frame.define(plan.outputSpec.ids, values);
    call.frame.releaseDead(entry.frameInputs, plan.compiled.end);
  }
}

Segment& Group::segmentAt(size_t begin) {
  if (Segment* segment = segments_[begin].load(std::memory_order_acquire)) {
    return *segment;
  }
  const std::scoped_lock lock(mutex_);
  if (segments_[begin] == nullptr) {
    ownedSegments_.push_back(std::make_unique<Segment>(*module_, begin, options_, operands_));
    segments_[begin].store(ownedSegments_.back().get(), std::memory_order_release);
  }
  return *segments_[begin];
}

}  // namespace fusewire
