#include "fuser/planning/plan_cache.h"

#include <algorithm>

#include "fuser/planning/planner.h"
#include "fuser/support/activity.h"
#include "fuser/support/process.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {

PlanCache::PlanCache(std::shared_ptr<const Program> program, size_t begin, Options options,
                     std::shared_ptr<OperandVariety> operands)
    : program_(std::move(program)),
      begin_(begin),
      options_(std::move(options)),
      branchProfile_(std::move(operands)) {}

void PlanCache::add(const CallSnapshot& call) {
  guardForkAndExit();
  const std::scoped_lock lock(planning_);
  SnapshotReader reader(call);
  std::vector<Scalar> hostValues;
  const auto servesCall = [&](const CacheEntry& entry) {
    reader.performAll(*entry.sources);
    return entry.plan.serves(reader.metadata(), hostValues);
  };
  if (isExiting() || count_ == kMax || find(servesCall) != nullptr) {
    return;
  }
  branchProfile_.pauseSpeculation(speculation_.isPaused());
  SpecializationFamily& family = familyOf(reader);
  family.shapeProfile.observe(reader.metadata());
  do {
    CacheEntry entry = plan(reader, family.shapeProfile);
    if (isExiting()) {
      return;  // That may be why it failed.
    }
    if (entry.failure) {
      // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the search reads more.
      const GuardSources sources = reader.sources();
      if (findFailed(servesCall) == nullptr) {
        publish(std::move(entry), sources);
      }
      std::erase_if(families_,
                    [](const SpecializationFamily& each) { return each.first == nullptr; });
      return;
    }
    const CacheEntry& added = publish(std::move(entry), reader.sources());
    if (family.first == nullptr) {
      family.first = &added;
    }
  } while (family.shapeProfile.stopKeepingShortAxes() && count_ < kMax);
  callsToSkip_ = family.shapeProfile.conclude(reader.metadata());
}

void PlanCache::addLater(CallSnapshot call) {
  if (isAdding_.exchange(true)) {
    return;
  }
  runInBackground([owner = weak_from_this(), call = std::move(call)] {
    if (const std::shared_ptr<PlanCache> cache = owner.lock()) {
      try {
        cache->add(call);
      } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): a later call asks again.
      }
      cache->isAdding_ = false;
    }
  });
}

/// `call` is then described as far as the family knows it.
PlanCache::SpecializationFamily& PlanCache::familyOf(SnapshotReader& call) {
  for (SpecializationFamily& family : families_) {
    if (family.first != nullptr) {
      call.performAll(*family.first->sources);
      if (call.metadata().signature.startsWith(family.first->plan.signature)) {
        return family;
      }
    }
  }
  call.restart();
  return families_.emplace_back(
      SpecializationFamily{.shapeProfile = ShapeProfile(options_.startsStatic, branchProfile_)});
}

CacheEntry PlanCache::plan(SnapshotReader& call, ShapeProfile& shapeProfile) const {
  try {
    Plan made = makePlan(*program_, begin_, call, shapeProfile, options_);
    std::vector<Scalar> hostValues;
    ensure(made.serves(call.metadata(), hostValues), "a plan serves the call that it was made for");
    return {.plan = std::move(made)};
  } catch (const std::exception& failure) {
    const std::string reason = std::string("Fusewire failed: ") + failure.what();
    return {.plan = makeAtenPlan(*program_, begin_, call.metadata().signature, reason),
            .failure = failure.what()};
  }
}

const CacheEntry& PlanCache::publish(CacheEntry entry, const GuardSources& sources) {
  const auto known = std::ranges::find(sources_, sources);
  entry.sources = known != sources_.end() ? &*known : &sources_.emplace_back(sources);
  for (const GuardSource& source : sources) {
    if (source.kind == GuardSource::Kind::Frame) {
      entry.frameInputs.push_back(source.id);
    }
  }
  const size_t position = entry.position = count_;
  entries_[position] = std::make_unique<const CacheEntry>(std::move(entry));
  count_.store(position + 1, std::memory_order_release);
  counters.plans.add();
  return *entries_[position];
}

}  // namespace fusewire
