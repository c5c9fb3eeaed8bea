#include "fuser/planning/host_call_lifetimes.h"

#include <set>

namespace fusewire {
namespace {

using MemoryIds = std::set<MemoryId>;

void insertMemoryOf(const PlannedResult& value, const Plan& plan, MemoryIds& blocks) {
  if (value.kind == PlannedResult::Kind::Tensor) {
    blocks.insert(value.index);
  } else if (value.kind == PlannedResult::Kind::View) {
    blocks.insert(plan.views[value.index].base);
  }
  for (const PlannedResult& item : value.items) {
    insertMemoryOf(item, plan, blocks);
  }
}

MemoryIds memoryUsedBy(const PlannedHostCall& call, const Plan& plan) {
  MemoryIds blocks;
  for (const PlannedResult& argument : call.arguments) {
    insertMemoryOf(argument, plan, blocks);
  }
  for (const PlannedHostCall::Result& result : call.results) {
    blocks.insert(result.memory);
  }
  return blocks;
}

/// The allocations that host calls use, and that no other control needs, nor anything once the plan
/// has run.
MemoryIds findTransientMemory(const Plan& plan) {
  MemoryIds lasting;
  for (const PlannedResult& result : plan.results) {
    insertMemoryOf(result, plan, lasting);
  }
  for (const PlannedItem& item : plan.items) {
    insertMemoryOf(item.value, plan, lasting);
  }
  if (plan.derivative) {
    for (const PlannedResult& value : plan.derivative->values) {
      insertMemoryOf(value, plan, lasting);
    }
  }
  for (const PlannedControl& control : plan.controls) {
    if (const auto* read = std::get_if<PlannedRead>(&control.kind)) {
      lasting.insert(read->memory);
    } else if (const auto* end = std::get_if<PlannedLoopEnd>(&control.kind)) {
      for (const PlannedLoopEnd::Carried& tensor : end->tensors) {
        lasting.insert({tensor.current, tensor.next});
      }
      for (const PlannedLoopEnd::Stacked& stack : end->stacks) {
        lasting.insert({stack.part, stack.whole});
      }
    }
  }
  MemoryIds transient;
  for (const PlannedHostCall& call : plan.hostCalls) {
    transient.merge(memoryUsedBy(call, plan));
  }
  std::erase_if(transient,
                [&](MemoryId id) { return id < plan.inputTensorCount || lasting.contains(id); });
  return transient;
}

std::span<const PlannedStep> stepsAfter(size_t control, const Plan& plan) {
  const size_t begin = plan.controls[control].position;
  const bool isLast = control + 1 == plan.controls.size();
  const size_t end = isLast ? plan.steps.size() : plan.controls[control + 1].position;
  return std::span(plan.steps).subspan(begin, end - begin);
}

PlannedHostCall* hostCallAt(size_t control, Plan& plan) {
  const auto* turn = std::get_if<PlannedHostCallTurn>(&plan.controls[control].kind);
  return turn == nullptr ? nullptr : &plan.hostCalls[turn->call];
}

/// Each is made after the host call that precedes its first writer, if one does.
void allocateLate(MemoryIds waiting, Plan& plan) {
  const auto isFirstWrite = [&](MemoryId id) { return waiting.erase(id) > 0; };
  for (const PlannedStep& step : std::span(plan.steps).first(plan.controls.front().position)) {
    std::ranges::for_each(step.writes, isFirstWrite);
  }
  for (size_t control = 0; control < plan.controls.size(); ++control) {
    for (const PlannedStep& step : stepsAfter(control, plan)) {
      for (const MemoryId id : step.writes) {
        if (isFirstWrite(id) && hostCallAt(control, plan) != nullptr &&
            !std::exchange(plan.allocations[id - plan.inputTensorCount].isLate, true)) {
          plan.controls[control].lateAllocations.push_back(id);
        }
      }
    }
  }
}

/// Each goes at the first host call that is not before its last use.
void releaseEarly(MemoryIds waiting, Plan& plan) {
  std::vector<MemoryId> untilTheEnd;
  std::vector<MemoryId>* beforeNextCall = &untilTheEnd;
  const auto moveLastUses = [&](const auto& used, std::vector<MemoryId>& released) {
    for (const MemoryId id : used) {
      if (waiting.erase(id) > 0) {
        released.push_back(id);
      }
    }
  };
  for (size_t control = plan.controls.size(); control-- > 0;) {
    for (const PlannedStep& step : stepsAfter(control, plan)) {
      moveLastUses(step.reads, *beforeNextCall);
    }
    if (PlannedHostCall* call = hostCallAt(control, plan)) {
      moveLastUses(memoryUsedBy(*call, plan), call->releasedAfter);
      beforeNextCall = &call->releasedBefore;
    }
  }
}

}  // namespace

void shortenLifetimesAroundHostCalls(Plan& plan) {
  if (!plan.hostCalls.empty()) {
    const MemoryIds transient = findTransientMemory(plan);
    allocateLate(transient, plan);
    releaseEarly(transient, plan);
  }
}

}  // namespace fusewire
