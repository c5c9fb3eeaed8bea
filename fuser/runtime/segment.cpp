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

}  // namespace

Segment::Segment(const Subgraph& subgraph, size_t begin, const Options& options)
    : subgraph_(&subgraph),
      begin_(begin),
      options_(&options),
      startsStatic_(strategyStartsStatic()),
      inputs_(subgraph.program.inputsOf({begin, subgraph.program.size()})) {}

const Route& Segment::routeFor(const Frame& frame, Describer& call, PlanRunner& runner) {
  if (const Route* route = findRoute(frame, call, runner)) {
    return *route;
  }
  const std::scoped_lock lock(planning_);
  if (const Route* route = findRoute(frame, call, runner)) {  // Another thread may have made it.
    return *route;
  }
  if (routeCount_ == kMaxRoutes) {
    if (!lastResort_) {
      recordRefusal({subgraph_->program.instructions.at(begin_).name, "it has too many plans"});
      lastResort_ = routeOf(makeAtenPlan(subgraph_->program, begin_, {}));
    }
    return *lastResort_;
  }
  describe(frame, inputs_.size(), call);
  return addRoute(call, runner);
}

void Segment::describe(const Frame& frame, size_t inputCount, Describer& call) const {
  while (call.inputCount() < inputCount) {
    const ValueId id = inputs_[call.inputCount()];
    call.add(frame[id], subgraph_->program.isConstant(id));
  }
}

const Route* Segment::findRoute(const Frame& frame, Describer& call, PlanRunner& runner) const {
  // The oldest plans are the most specialised, and so the fastest.
  for (const std::unique_ptr<const Route>& route : routes()) {
    describe(frame, route->plan.inputCount, call);
    if (runner.accepts(route->plan, call)) {
      return route.get();
    }
  }
  return nullptr;
}

const Route& Segment::addRoute(const Describer& call, PlanRunner& runner) {
  const Description& description = call.description();
  Plan plan;
  try {
    plan = makePlan(subgraph_->program, begin_, description, historyOf(description.signature),
                    *options_);
    ensure(runner.accepts(plan, call), "a plan serves the call that it was made for");
  } catch (const std::exception& failure) {
    reportInternalFailure(failure, *options_);
    plan = makeAtenPlan(subgraph_->program, begin_, description.signature);
  }
  counters.plans.add();
  const size_t position = routeCount_;
  routes_[position] = routeOf(std::move(plan));
  routeCount_.store(position + 1, std::memory_order_release);
  return *routes_[position];
}

History& Segment::historyOf(const Signature& signature) {
  const auto known =
      std::ranges::find(histories_, signature, &std::pair<Signature, History>::first);
  if (known != histories_.end()) {
    return known->second;
  }
  return histories_.emplace_back(signature, History(startsStatic_)).second;
}

std::unique_ptr<const Route> Segment::routeOf(Plan plan) const {
  auto route = std::make_unique<Route>(Route{.plan = std::move(plan)});
  if (route->plan.refused.end > route->plan.refused.begin) {
    route->refused.emplace(*subgraph_, route->plan.refused);
  }
  return route;
}

}  // namespace fusewire
