#include "fuser/runtime/group.h"

#include <algorithm>

#include "fuser/activity.h"
#include "fuser/planning/dumps.h"
#include "fuser/runtime/failures.h"
#include "fuser/switches.h"
#include "tensorexpr/errors.h"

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
    Describer describer;
    PlanRunner runner;
  };

  BorrowedScratch() : home_(&spare()), scratch_(std::move(*home_)) {
    if (!scratch_) {
      scratch_ = std::make_unique<Scratch>();
    }
  }

  ~BorrowedScratch() {
    scratch_->runner.clear();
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
  const OutputOffers* offers = nullptr;
  BorrowedScratch scratch;
  bool ranKernel = false;
  bool ranAten = false;
};

Group::Group(std::shared_ptr<torch::jit::Graph> graph, Options options)
    : options_(std::move(options)),
      subgraph_(readGraph(std::move(graph), options_)),
      segments_(subgraph_.program.size()) {
  if (options_.dumps.contains("graph")) {
    dump(options_, "graph", subgraph_.graph->toString(/*print_source_locations=*/false));
  }
}

void Group::run(torch::jit::Stack& stack, const OutputOffers* offers) {
  Call call{.frame = Frame(subgraph_, stack), .offers = offers};
  const std::optional<Ambient> ambient = currentAmbient();
  if (ambient && isEnabled() && options_.fallback != Fallback::Always) {
    runPlans(call, *ambient);
  } else {
    wholeInAten().run(call.frame);
    call.ranAten = true;
    finishFromFrame(call.frame);
  }
  (call.ranAten && !call.ranKernel ? counters.fallbackCalls : counters.fusedCalls).add();
}

std::vector<std::shared_ptr<const SharedKernel>> Group::kernels() {
  std::vector<std::shared_ptr<const SharedKernel>> result;
  const std::scoped_lock lock(mutex_);
  for (const std::unique_ptr<Segment>& segment : ownedSegments_) {
    for (const std::unique_ptr<const Route>& route : segment->routes()) {
      addKernels(route->plan, result);
    }
  }
  return result;
}

void Group::runPlans(Call& call, const Ambient& ambient) {
  PlanRunner& runner = call.scratch->runner;
  for (size_t position = 0; position < subgraph_.program.size();) {
    Segment& segment = segmentAt(position);
    call.scratch->describer.restart(ambient);
    const Route& route = segment.routeFor(call.frame, call.scratch->describer, runner);
    const Plan& plan = route.plan;

    if (!runKernels(plan, call)) {
      AtenRunner(subgraph_, plan.compiled).run(call.frame);
      call.ranAten = true;
    } else if (route.refused) {
      call.frame.define(plan.resultIds, runner.results(plan, subgraph_, call.frame));
    } else {
      call.frame.finish(runner.results(plan, subgraph_, call.frame));
      return;
    }

    if (route.refused) {
      call.frame.releaseDead(std::span(segment.inputs()).first(plan.inputCount), plan.compiled.end);
      route.refused->run(call.frame);
      call.ranAten = true;
    }
    position = plan.refused.end;
  }
  finishFromFrame(call.frame);
}

bool Group::runKernels(const Plan& plan, Call& call) const {
  const bool givesOutputs = plan.compiled.end == subgraph_.program.size();
  try {
    const bool passed = call.scratch->runner.run(plan, call.scratch->describer,
                                                 givesOutputs ? call.offers : nullptr);
    call.ranKernel = call.ranKernel || (passed && !plan.steps.empty());
    return passed;
  } catch (const InternalError& failure) {
    reportInternalFailure(failure, options_);
    return false;
  }
}

void Group::finishFromFrame(Frame& frame) const {
  c10::SmallVector<c10::IValue> outputs;
  for (const ValueId id : subgraph_.program.outputs) {
    outputs.push_back(frame[id]);
  }
  frame.finish(outputs);
}

Segment& Group::segmentAt(size_t begin) {
  if (Segment* segment = segments_[begin].load(std::memory_order_acquire)) {
    return *segment;
  }
  const std::scoped_lock lock(mutex_);
  if (segments_[begin] == nullptr) {
    ownedSegments_.push_back(std::make_unique<Segment>(subgraph_, begin, options_));
    segments_[begin].store(ownedSegments_.back().get(), std::memory_order_release);
  }
  return *segments_[begin];
}

const AtenRunner& Group::wholeInAten() {
  if (!hasWholeInAten_.load(std::memory_order_acquire)) {
    const std::scoped_lock lock(mutex_);
    if (!wholeInAten_) {
      wholeInAten_.emplace(subgraph_, Program::Range{0, subgraph_.program.size()});
      hasWholeInAten_.store(true, std::memory_order_release);
    }
  }
  return *wholeInAten_;
}

}  // namespace fusewire
