#include "fuser/runtime/segment.h"

#include <torch/csrc/jit/api/module.h>

#include <algorithm>

#include "fuser/activity.h"
#include "fuser/planning/planner.h"
#include "fuser/runtime/failures.h"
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

/// Keeps the reads that planning asks for.
class RecordingReader final : public CallReader {
 public:
  explicit RecordingReader(InputReader& inputs) : inputs_(&inputs) { inputs.restart(); }

  void restart() override {
    inputs_->restart();
    reads_.clear();
  }

  ReadId perform(const Read& read) override {
    inputs_->perform(read);
    reads_.push_back(read);
    return reads_.size() - 1;
  }

  const Reads& reads() const override { return reads_; }
  const Description& description() const override { return inputs_->describer().description(); }

 private:
  InputReader* inputs_;
  Reads reads_;
};

}  // namespace

Segment::Segment(const Subgraph& subgraph, size_t begin, const Options& options,
                 AtenRunners& atenRunners)
    : subgraph_(&subgraph),
      begin_(begin),
      options_(&options),
      atenRunners_(&atenRunners),
      startsStatic_(strategyStartsStatic()) {}

const Route& Segment::routeFor(InputReader& inputs, PlanRunner& runner) {
  if (const Route* route = findRoute(inputs, runner)) {
    return *route;
  }
  const std::scoped_lock lock(planning_);
  if (const Route* route = findRoute(inputs, runner)) {  // Another thread may have made it.
    return *route;
  }
  if (routeCount_ < kMaxRoutes) {
    return addRoute(inputs, runner);
  }
  if (!lastResort_) {
    recordRefusal({subgraph_->program.instructions.at(begin_).name, "it has too many plans"});
    lastResort_ = routeOf(makeAtenPlan(subgraph_->program, begin_, {}), {});
  }
  return *lastResort_;
}

void Segment::loseBet() {
  const std::scoped_lock lock(planning_);
  choices_.noteLostBet();
  hasLostBet_ = true;
}

const AtenRunner& Segment::restInAten() {
  const AtenRunner* runner = restInAten_.load(std::memory_order_acquire);
  if (runner == nullptr) {
    runner = &atenRunners_->runnerFor({begin_, subgraph_->program.size()});
    restInAten_.store(runner, std::memory_order_release);
  }
  return *runner;
}

const Route* Segment::findRoute(InputReader& inputs, PlanRunner& runner) const {
  // The oldest plans are the most specialised, and so the fastest.
  for (const std::unique_ptr<const Route>& route : routes()) {
    if (route->plan.hasBets && hasLostBet_) {
      continue;
    }
    inputs.performAll(*route->reads);
    if (runner.accepts(route->plan, inputs.describer())) {
      return route.get();
    }
  }
  return nullptr;
}

const Route& Segment::addRoute(InputReader& inputs, PlanRunner& runner) {
  Lineage& lineage = lineageOf(inputs);
  lineage.history.observe(inputs.describer().description());

  RecordingReader call(inputs);
  Plan plan;
  try {
    plan = makePlan(subgraph_->program, begin_, call, lineage.history, *options_);
    ensure(runner.accepts(plan, inputs.describer()), "a plan serves the call that it was made for");
  } catch (const std::exception& failure) {
    reportInternalFailure(failure, *options_);
    plan = makeAtenPlan(subgraph_->program, begin_, call.description().signature);
  }
  counters.plans.add();
  const size_t position = routeCount_;
  routes_[position] = routeOf(std::move(plan), call.reads());
  routeCount_.store(position + 1, std::memory_order_release);
  if (lineage.first == nullptr) {
    lineage.first = routes_[position].get();
  }
  return *routes_[position];
}

/// `inputs` has then described the call as far as the lineage knows it.
Segment::Lineage& Segment::lineageOf(InputReader& inputs) {
  for (Lineage& lineage : lineages_) {
    if (lineage.first != nullptr) {
      inputs.performAll(*lineage.first->reads);
      if (inputs.describer().startsWith(lineage.first->plan.signature)) {
        return lineage;
      }
    }
  }
  inputs.restart();
  return lineages_.emplace_back(Lineage{.history = History(startsStatic_, choices_)});
}

std::unique_ptr<const Route> Segment::routeOf(Plan plan, const Reads& reads) {
  const auto known = std::ranges::find(reads_, reads);
  auto route = std::make_unique<Route>(
      Route{.plan = std::move(plan),
            .reads = known != reads_.end() ? &*known : &reads_.emplace_back(reads)});
  for (const Read& read : reads) {
    if (read.kind == Read::Kind::Frame) {
      route->frameInputs.push_back(read.id);
    }
  }
  if (!route->plan.refused.isEmpty()) {
    route->refused = &atenRunners_->runnerFor(route->plan.refused);
  }
  return route;
}

}  // namespace fusewire
