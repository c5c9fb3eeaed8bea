#include "fuser/runtime/executors/recorded_run.h"

#include <algorithm>

#include "cuda_codegen/driver/loaded_kernel.h"
#include "fuser/support/activity.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Libraries that need more take turns with one region, and so are no parallel branches.
constexpr size_t kMaxOwnScratchBytes = size_t{64} << 10;

// The host's time for a step, in microseconds, as measured beside an H200.
constexpr double kLaunchCost = 4.7;
constexpr double kCallCost = 15;
constexpr double kUpdateCost = 1;
constexpr double kCaptureCost = 22;

/// `call`, if its `blocks` were at `to` and not at `from`. The result points into `operands`.
GpuCall movedCall(const BoundCall& call, std::span<const MemoryId> blocks,
                  cuda::MovableChain::Addresses from, cuda::MovableChain::Addresses to,
                  std::vector<ArrayView>& operands) {
  const auto moved = [&](ArrayView view, const PlannedOperand& planned) {
    const size_t block = std::ranges::find(blocks, planned.memory) - blocks.begin();
    view.data = static_cast<char*>(view.data) + (to[block] - from[block]);
    return view;
  };
  std::ranges::transform(call.operands, call.planned->operands, std::back_inserter(operands),
                         moved);
  GpuCall result = gpuCallOf(call);
  result.operands = operands;
  result.result = moved(call.result, call.planned->result);
  return result;
}

}  // namespace

RecordedRun::RecordedRun(const cuda::Device& device, const RunInCall& call)
    : device_(&device), graph_(device) {
  for (const BoundStep& bound : call.binder->bind(call.run->begin, call.run->end)) {
    Step step{.position = static_cast<size_t>(bound.planned - call.plan->steps.data())};
    if (const auto* library = std::get_if<BoundCall>(&bound.work)) {
      step.algorithm = algorithmFor(gpuCallOf(*library), nullptr);
      ensure(step.algorithm != nullptr, "a recorded call does not need ATen");
      ++libraryCalls_;
    } else if (std::get<BoundLaunch>(bound.work).arguments.geometry->blocks <= 0) {
      ensure(!bound.planned->isLate, "a recorded step has work in all turns or in none");
      continue;
    }
    steps_.push_back(std::move(step));
  }
  placeScratch();
}

void RecordedRun::placeScratch() {
  for (const Step& step : steps_) {
    scratchBytes_ = std::max(scratchBytes_, roundedForScratch(step.scratchBytes()));
  }
  for (Step& step : steps_) {
    if (step.scratchBytes() <= kMaxOwnScratchBytes) {
      step.scratchOffset = scratchBytes_;
      scratchBytes_ += roundedForScratch(step.scratchBytes());
    }
  }
}

void RecordedRun::record(const RunInCall& call, char* scratch, Shape shape) {
  scratch_ = scratch;
  std::vector<std::vector<cuda::MemoryUse>> uses;
  for (const Step& step : steps_) {
    // The steps of a chain wait for each other, as if all wrote one byte.
    uses.push_back(shape == Shape::Chain ? std::vector<cuda::MemoryUse>{{0, 1, true}}
                                         : usesOf(step, call));
  }
  const std::vector<std::vector<size_t>> dependencies = cuda::findDependencies(uses);
  for (size_t step = 0; step < steps_.size(); ++step) {
    graph_.add(chainOf(steps_[step], call, cuda::CaptureUse::NewGraph), dependencies[step]);
  }
  graph_.instantiate();
  counters.graphsRecorded.add();
}

std::vector<size_t> RecordedRun::findStale(const RunInCall& call, std::span<const MemoryId> moved,
                                           const char* scratch) const {
  std::vector<size_t> stale;
  if (moved.empty() && scratch == scratch_ && call.run->lateConditions.empty()) {
    return stale;
  }
  const auto hasMoved = [&](MemoryId memory) { return std::ranges::binary_search(moved, memory); };
  for (size_t step = 0; step < steps_.size(); ++step) {
    const PlannedStep& planned = call.plan->steps[steps_[step].position];
    if (planned.isLate || std::ranges::any_of(planned.reads, hasMoved) ||
        std::ranges::any_of(planned.writes, hasMoved) ||
        (scratch != scratch_ && steps_[step].scratchBytes() > 0)) {
      stale.push_back(step);
    }
  }
  return stale;
}

bool RecordedRun::isWorthUpdating(std::span<const size_t> stale) const {
  const auto calls = static_cast<double>(libraryCalls_);
  double saved = calls * kCallCost + (static_cast<double>(steps_.size()) - calls) * kLaunchCost;
  for (const size_t step : stale) {
    const auto& movable = steps_[step].movable;
    saved -= movable && *movable == nullptr ? kCaptureCost : kUpdateCost;
  }
  return stale.empty() || saved > 2 * kLaunchCost;
}

void RecordedRun::update(const RunInCall& call, std::span<const size_t> stale, char* scratch) {
  scratch_ = scratch;
  for (const size_t step : stale) {
    Step& own = steps_[step];
    if (const cuda::NodeChain* moved = own.algorithm ? tryToMove(own, call) : nullptr) {
      graph_.update(step, *moved);
    } else {
      graph_.update(step, chainOf(own, call, cuda::CaptureUse::Update));
    }
  }
}

void RecordedRun::launch(void* stream) const {
  graph_.launch(stream);
  counters.graphLaunches.add();
  counters.kernelLaunches.add(std::ssize(steps_) - libraryCalls_);
  counters.gpuLibraryCalls.add(libraryCalls_);
}

const BoundCall& RecordedRun::bindCall(const Step& step, const RunInCall& call) {
  const std::span<const BoundStep> steps = call.binder->bind(step.position, step.position + 1);
  const auto& bound = std::get<BoundCall>(steps.front().work);
  ensure(algorithmFor(gpuCallOf(bound), nullptr) == step.algorithm,
         "a recorded call keeps its algorithm");
  return bound;
}

cuda::NodeChain RecordedRun::chainOf(const Step& step, const RunInCall& call,
                                     cuda::CaptureUse use) const {
  if (!step.algorithm) {
    const BoundStep& bound = call.binder->bind(step.position, step.position + 1).front();
    const auto& launch = std::get<BoundLaunch>(bound.work);
    return cuda::chainOf(*launch.kernel->compiled, launch.arguments);
  }
  const GpuCall library = gpuCallOf(bindCall(step, call));
  cuda::NodeChain chain = cuda::captureChain(
      *device_, [&](void* stream) { step.algorithm->enqueue(library, scratchOf(step), stream); },
      use);
  chain.code = step.algorithm;
  return chain;
}

const cuda::NodeChain* RecordedRun::tryToMove(Step& step, const RunInCall& call) const {
  const PlannedStep& planned = call.plan->steps[step.position];
  std::vector<MemoryId> blocks = planned.reads;
  blocks.insert(blocks.end(), planned.writes.begin(), planned.writes.end());
  std::vector<intptr_t> addresses;
  for (const MemoryId memory : blocks) {
    addresses.push_back(reinterpret_cast<intptr_t>(call.memory->addressOf(memory)));
  }
  addresses.push_back(reinterpret_cast<intptr_t>(scratchOf(step)));

  if (!step.movable) {
    const BoundCall& bound = bindCall(step, call);
    const auto enqueue = [&](cuda::MovableChain::Addresses at, void* stream) {
      std::vector<ArrayView> operands;
      step.algorithm->enqueue(
          movedCall(bound, blocks, addresses, at, operands),
          step.scratchBytes() > 0 ? reinterpret_cast<void*>(at.back()) : nullptr, stream);
    };
    step.movable = cuda::MovableChain::find(*device_, addresses, enqueue);
  }
  return *step.movable ? (*step.movable)->moveTo(addresses) : nullptr;
}

/// Later calls have the same overlaps: a plan serves none in which a written input meets another.
std::vector<cuda::MemoryUse> RecordedRun::usesOf(const Step& step, const RunInCall& call) const {
  std::vector<cuda::MemoryUse> uses;
  const auto add = [&](const void* start, size_t bytes, bool writes) {
    const auto begin = reinterpret_cast<uintptr_t>(start);
    uses.push_back({begin, begin + bytes, writes});
  };
  const std::vector<MemoryId>& blocks = call.run->blocks;
  const PlannedStep& planned = call.plan->steps[step.position];
  for (const std::vector<MemoryId>* touched : {&planned.reads, &planned.writes}) {
    for (const MemoryId memory : *touched) {
      const size_t block = std::ranges::lower_bound(blocks, memory) - blocks.begin();
      add(call.memory->addressOf(memory), call.host->integer(call.run->blockBytes + block),
          touched == &planned.writes);
    }
  }
  if (step.scratchBytes() > 0) {
    add(scratchOf(step), step.scratchBytes(), /*writes=*/true);
  }
  return uses;
}

}  // namespace fusewire
