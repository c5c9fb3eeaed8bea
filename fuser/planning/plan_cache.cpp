#include "fuser/planning/plan_cache.h"

#include <algorithm>

#include "fuser/planning/planner.h"
#include "fuser/support/activity.h"
#include "fuser/support/process.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

bool serves(const Plan& plan, const Description& call) {
  std::vector<Scalar> results(plan.host.resultCount());
  return call.signature.startsWith(plan.signature) &&
         plan.host.run(call.numbers.data(), results.data());
}

}  // namespace

Routes::Routes(std::shared_ptr<const Program> program, size_t begin, Options options,
               bool startsStatic, std::shared_ptr<OperandVariety> operands)
    : program_(std::move(program)),
      begin_(begin),
      options_(std::move(options)),
      startsStatic_(startsStatic),
      choices_(std::move(operands)) {}

void Routes::add(const CallSnapshot& call) {
  guardForkAndExit();
  const std::scoped_lock lock(planning_);
  SnapshotReader reader(call);
  const auto servesCall = [&](const Route& route) {
    reader.performAll(*route.reads);
    return serves(route.plan, reader.description());
  };
  if (isExiting() || count_ == kMax || find(servesCall) != nullptr) {
    return;
  }
  if (hasLostBet_) {
    choices_.noteLostBet();
  }
  Lineage& lineage = lineageOf(reader);
  lineage.history.observe(reader.description());
  do {
    Route route = plan(reader, lineage.history);
    if (isExiting()) {
      return;  // That may be why it failed.
    }
    if (route.failure) {
      const Reads reads = reader.reads();
      if (findFailed(servesCall) == nullptr) {
        publish(std::move(route), reads);
      }
      std::erase_if(lineages_, [](const Lineage& each) { return each.first == nullptr; });
      return;
    }
    const Route& added = publish(std::move(route), reader.reads());
    if (lineage.first == nullptr) {
      lineage.first = &added;
    }
  } while (lineage.history.stopKeepingShortAxes() && count_ < kMax);
  callsToSkip_ = lineage.history.conclude(reader.description());
}

void Routes::addLater(CallSnapshot call) {
  if (isAdding_.exchange(true)) {
    return;
  }
  runInBackground([owner = weak_from_this(), call = std::move(call)] {
    if (const std::shared_ptr<Routes> routes = owner.lock()) {
      try {
        routes->add(call);
      } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): a later call asks again.
      }
      routes->isAdding_ = false;
    }
  });
}

/// `call` is then described as far as the lineage knows it.
Routes::Lineage& Routes::lineageOf(SnapshotReader& call) {
  for (Lineage& lineage : lineages_) {
    if (lineage.first != nullptr) {
      call.performAll(*lineage.first->reads);
      if (call.description().signature.startsWith(lineage.first->plan.signature)) {
        return lineage;
      }
    }
  }
  call.restart();
  return lineages_.emplace_back(Lineage{.history = History(startsStatic_, choices_)});
}

Route Routes::plan(SnapshotReader& call, History& history) const {
  try {
    Plan made = makePlan(*program_, begin_, call, history, options_);
    ensure(serves(made, call.description()), "a plan serves the call that it was made for");
    return {.plan = std::move(made)};
  } catch (const std::exception& failure) {
    const std::string reason = std::string("Fusewire failed: ") + failure.what();
    return {.plan = makeAtenPlan(*program_, begin_, call.description().signature, reason),
            .failure = failure.what()};
  }
}

const Route& Routes::publish(Route route, const Reads& reads) {
  const auto known = std::ranges::find(reads_, reads);
  route.reads = known != reads_.end() ? &*known : &reads_.emplace_back(reads);
  for (const Read& read : reads) {
    if (read.kind == Read::Kind::Frame) {
      route.frameInputs.push_back(read.id);
    }
  }
  const size_t position = route.position = count_;
  routes_[position] = std::make_unique<const Route>(std::move(route));
  count_.store(position + 1, std::memory_order_release);
  counters.plans.add();
  return *routes_[position];
}

}  // namespace fusewire
