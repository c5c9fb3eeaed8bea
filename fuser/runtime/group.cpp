#include "fuser/runtime/group.h"

#include <algorithm>

#include "fuser/explain/recorder.h"
#include "fuser/planning/dumps.h"
#include "fuser/runtime/failures.h"
#include "fuser/runtime/outputs/output_builder.h"
#include "fuser/support/activity.h"
#include "fuser/support/switches.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Those that `kernels` lacks.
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
  BorrowedScratch scratch;
  Recorder* recorder = Recorder::current();
  bool ranKernel = false;
  bool ranAten = false;
};

Group::Group(std::shared_ptr<torch::jit::Graph> graph, Options options)
    : options_(std::move(options)),
      subgraph_(readGraph(std::move(graph), options_)),
      atenRunners_(subgraph_),
      segments_(subgraph_.program->size() + 1) {
  if (options_.dumps.contains("graph")) {
    dump(options_, "graph", subgraph_.graph->toString(/*print_source_locations=*/false));
  }
}

void Group::run(torch::jit::Stack& stack, const PreallocatedOutputs* preallocated) {
  Call call{.frame = Frame(subgraph_, stack), .preallocated = preallocated};
  size_t position = runSegment(0, call);
  while (position < subgraph_.program->size()) {
    position = runSegment(position, call);
  }
  (call.ranAten && !call.ranKernel ? counters.fallbackCalls : counters.fusedCalls).add();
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
  const auto [entry, reason] = lookUp(segment, call);
  if (entry == nullptr) {
    call.scratch->inputs.release();
    const size_t end = subgraph_.program->size();
    runInAten(segment.restInAten(), {begin, end}, reason, call);
    return end;
  }
  const Plan& plan = entry->plan;
  if (!plan.compiled.isEmpty() || plan.refused.isEmpty()) {
    if (runKernels(plan, call)) {
      deliverOutputs(*entry, call.scratch->runner.results(plan, subgraph_), call);
    } else {
      runInAten(atenRunners_.runnerFor(plan.compiled), plan.compiled,
                "an input that it writes overlaps another, or a check or a step failed", call);
      if (plan.speculates) {  // ATen would have raised for any other check.
        segment.cache().deoptimize();
      }
    }
  }
  call.scratch->inputs.release();
  if (!plan.refused.isEmpty()) {
    runInAten(segment.refusedBy(*entry), plan.refused, plan.refusal.c_str(), call);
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

void Group::runInAten(const AtenRunner& runner, Program::Range range, const char* reason,
                      Call& call) const {
  if (call.recorder != nullptr) {
    call.recorder->noteAten(subgraph_, range, reason);
  }
  runner.run(call.frame);
  call.ranAten = true;
}

bool Group::runKernels(const Plan& plan, Call& call) const {
  const bool givesOutputs =
      plan.compiled.end == subgraph_.program->size() && plan.outputSpec.isDirect;
  try {
    const bool passed = call.scratch->runner.run(plan, call.scratch->inputs.collector(),
                                                 givesOutputs ? call.preallocated : nullptr);
    call.ranKernel = call.ranKernel || (passed && !plan.steps.empty());
    if (passed && call.recorder != nullptr) {
      call.recorder->notePlan(subgraph_, plan);
    }
    return passed;
  } catch (const InternalError& failure) {
    reportInternalFailure(failure, options_);
    return false;
  }
}

void Group::deliverOutputs(const CacheEntry& entry, std::span<c10::IValue> results,
                           Call& call) const {
  const Plan& plan = entry.plan;
  const std::span<c10::IValue> values =
      plan.outputSpec.isDirect ? results
                               : call.scratch->outputBuilder.build(plan.outputSpec, results,
                                                                   call.scratch->inputs, subgraph_);
  if (plan.compiled.end == subgraph_.program->size()) {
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
    ownedSegments_.push_back(
        std::make_unique<Segment>(subgraph_, begin, options_, atenRunners_, operands_));
    segments_[begin].store(ownedSegments_.back().get(), std::memory_order_release);
  }
  return *segments_[begin];
}

}  // namespace fusewire
