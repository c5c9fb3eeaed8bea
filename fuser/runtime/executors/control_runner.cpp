#include "fuser/runtime/executors/control_runner.h"

#include <algorithm>

#include "fuser/runtime/executors/graph_executor.h"
#include "fuser/runtime/executors/thread_pool.h"
#include "fuser/runtime/memory/transfers.h"
#include "fuser/support/interrupts.h"

namespace fusewire {

bool ControlRunner::runUpTo(size_t first, size_t end) const {
  for (size_t index = first; runStepsBefore(index); ++index) {
    if (index == end) {
      return true;
    }
    const PlannedControl& control = plan->controls[index];
    if (const auto* read = std::get_if<PlannedRead>(&control.kind)) {
      host->set(read->symbol,
                readElement(read->device, read->dtype, memory->addressOf(read->memory)));
      if (!host->update(control.update)) {
        return false;
      }
    } else if (const auto* start = std::get_if<PlannedLoopStart>(&control.kind)) {
      if (!runLoop(index)) {
        return false;
      }
      index = start->end;
    } else if (const auto* turn = std::get_if<PlannedHostCallTurn>(&control.kind)) {
      if (!hostCaller->run(plan->hostCalls[turn->call])) {
        return false;
      }
    } else {
      const size_t item = std::get<PlannedCollect>(control.kind).item;
      resultMaker->collect(plan->items[item], *plan, *host, *memory);
    }
  }
  return false;
}

bool ControlRunner::runStepsBefore(size_t control) const {
  const std::vector<PlannedControl>& controls = plan->controls;
  const size_t end = control < controls.size() ? controls[control].position : plan->steps.size();
  size_t next = 0;
  if (control > 0) {
    next = controls[control - 1].position;
    for (const MemoryId late : controls[control - 1].lateAllocations) {
      memory->renew(late, *plan, *host);
    }
  }
  const std::vector<ReplayableRun>& runs = plan->replayableRuns;
  for (auto run = std::ranges::lower_bound(runs, next, {}, &ReplayableRun::begin);
       run != runs.end() && run->begin < end; ++run) {
    if (!runOneByOne(next, run->begin)) {
      return false;
    }
    next = run->begin;
    if (tryToReplay({plan, &*run, host, memory, binder})) {
      executor->noteFinished(std::span(plan->steps).subspan(run->begin, run->end - run->begin));
      next = run->end;
    }
  }
  return runOneByOne(next, end);
}

bool ControlRunner::runOneByOne(size_t begin, size_t end) const {
  for (size_t next = begin; next < end; next = binder->next()) {
    if (!executor->run(binder->bind(next, end))) {
      return false;
    }
  }
  return true;
}

bool ControlRunner::runLoop(size_t control) const {
  const auto& start = std::get<PlannedLoopStart>(plan->controls[control].kind);
  host->copy(start.initial, start.symbols, start.count);
  const uint64_t before = countSharedLoops();
  if (!runTurn(control)) {
    return false;
  }
  if (countSharedLoops() == before || !start.hasOnlyCpuKernels) {
    return runLaterTurns(control);
  }
  return executor->withTeam([&] { return runLaterTurns(control); });
}

bool ControlRunner::runTurn(size_t control) const {
  const size_t end = std::get<PlannedLoopStart>(plan->controls[control].kind).end;
  if (!host->update(plan->controls[control].update) || !runUpTo(control + 1, end)) {
    return false;
  }
  for (const auto& stack : std::get<PlannedLoopEnd>(plan->controls[end].kind).stacks) {
    copyBytes(stack.device,
              static_cast<char*>(memory->addressOf(stack.whole)) + host->integer(stack.byteOffset),
              memory->addressOf(stack.part), host->integer(stack.bytes));
  }
  return true;
}

bool ControlRunner::runLaterTurns(size_t control) const {
  constexpr int64_t kTurnsBetweenPolls = 32;  // A poll takes as long as a small turn.
  const auto& start = std::get<PlannedLoopStart>(plan->controls[control].kind);
  const auto& end = std::get<PlannedLoopEnd>(plan->controls[start.end].kind);
  for (int64_t turn = 1; host->integer(end.goesOn) != 0; ++turn) {
    if (turn % kTurnsBetweenPolls == 0) {
      stopIfInterrupted();
    }
    for (const auto& tensor : end.tensors) {
      memory->move(tensor.device, tensor.next, tensor.current, host->integer(tensor.bytes));
    }
    for (const MemoryId item : end.renewed) {
      memory->renew(item, *plan, *host);
    }
    for (const size_t item : end.items) {
      resultMaker->forget(plan->items[item].value);
    }
    host->copy(start.next, start.symbols, start.count);
    if (!runTurn(control)) {
      return false;
    }
  }
  return true;
}

}  // namespace fusewire
