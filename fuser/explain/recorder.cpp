#include "fuser/explain/recorder.h"

#include <ATen/core/function_schema.h>
#include <torch/csrc/profiler/combined_traceback.h>

#include <algorithm>
#include <atomic>

namespace fusewire {
namespace {

thread_local Recorder* activeRecorder = nullptr;
constinit std::atomic<Recorder::ObserverMaker> observerMaker = nullptr;

/// Each takes about a kilobyte. Later dispatches from Python get no source.
constexpr size_t kMaxTracebacks = 100'000;

/// An operator that may give a view dispatches another if it copies instead.
bool passesOverData(const c10::FunctionSchema& schema) {
  const auto isView = [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  };
  const std::string& name = schema.name();
  return std::ranges::none_of(schema.returns(), isView) && name != "aten::_unsafe_view" &&
         !name.starts_with("aten::empty") && !name.starts_with("aten::new_empty") &&
         !name.starts_with("profiler::");
}

}  // namespace

/// A node of autograd's graph, or a dispatch that is a step if it works.
struct Recorder::OpenCall final : at::ObserverContext {
  std::optional<std::vector<SourceLine>> sources;
  Stopwatch::Mark start;
};

Recorder::Recorder(std::vector<Device> gpus) : stopwatch_(std::move(gpus)), places_(1) {
  if (const ObserverMaker maker = observerMaker) {
    observer_ = maker(*this);
  }
  callback_ = at::addThreadLocalCallback(
      at::RecordFunctionCallback(onStart, onEnd)
          .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION}));
  activeRecorder = this;
}

Recorder::~Recorder() {
  activeRecorder = nullptr;
  at::removeCallback(callback_);
}

void Recorder::setObserverMaker(ObserverMaker maker) {
  observerMaker = maker;
}

Recorder* Recorder::current() {
  return activeRecorder;
}

void Recorder::noteGraph(const void* graph, std::function<void(Survey&)> list) {
  if (noted_.insert(graph).second) {
    log_.graphs.push_back(std::move(list));
  }
}

void Recorder::notePlan(const Plan& plan, const StepTimer& timer) {
  using Kind = Explanation::Step::Kind;
  auto control = plan.controls.begin();
  const auto noteHostCallsBefore = [&](size_t index) {
    for (; control != plan.controls.end() && control->position <= index; ++control) {
      if (const auto* turn = std::get_if<PlannedHostCallTurn>(&control->kind)) {
        noteHostCall(plan, plan.hostCalls[turn->call], timer);
      }
    }
  };
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    noteHostCallsBefore(index);
    const PlannedStep& planned = plan.steps[index];
    const StepTimer::Tally* const tally = timer.tallyOf(&planned);
    if (tally == nullptr) {
      continue;
    }
    const auto* const call = std::get_if<PlannedCall>(&planned.work);
    Explanation::Step step = stepOf(call != nullptr ? Kind::Library : Kind::Kernel);
    step.operators = planned.provenance.instructions;
    step.index = index;
    if (call != nullptr) {
      step.name = nameOf(call->externOp);
    } else {
      for (const PlannedLaunch::Variant& variant : std::get<PlannedLaunch>(planned.work).variants) {
        step.kernel = variant.kernel.get() == tally->kernel ? variant.kernel : step.kernel;
      }
      step.name = tally->kernel->kernel.name;
    }
    for (const auto& [position, reason] : planned.provenance.stored) {
      step.stored.push_back({position, reason});
    }
    log_.activities[{places_.back().program, plan.compiled, std::move(step)}].push_back(
        timingOf(tally->runs, tally->seconds));
  }
  noteHostCallsBefore(plan.steps.size());
}

void Recorder::noteHostCall(const Plan& plan, const PlannedHostCall& call, const StepTimer& timer) {
  Explanation::Step step = stepOf(Explanation::Step::Kind::Library);
  step.name = call.name;
  step.operators = {call.instruction};
  const StepTimer::Tally& tally = *timer.tallyOf(&call);
  log_.activities[{places_.back().program, plan.compiled, std::move(step)}].push_back(
      timingOf(tally.runs, tally.seconds));
}

void Recorder::noteInstruction(size_t position) {
  if (places_.back().kind == Place::Kind::Fallback) {
    places_.back().position = position;
  }
}

CallLog Recorder::finish() && {
  if (observer_) {
    observer_->noteEndOfCall();
  }
  return std::move(log_);
}

void Recorder::enterGroup(const std::shared_ptr<const Module>& module) {
  if (noted_.insert(module.get()).second) {
    log_.modules.push_back(module);
  }
  places_.push_back({.kind = Place::Kind::Group, .program = module->program.get()});
}

void Recorder::enterFallback(Program::Range range, const char* reason) {
  const Program* const program = places_.back().program;
  if (reason != nullptr && !range.isEmpty()) {
    const Instruction& first = program->instructions[range.begin];
    if (first.end == range.end || !first.regions.empty()) {
      Explanation::Step step = stepOf(Explanation::Step::Kind::Refusal);
      step.operators = {range.begin};
      step.reason = reason;
      log_.activities[{program, range, std::move(step)}].push_back(timingOf(1, 0));
    }
  }
  places_.push_back({Place::Kind::Fallback, program, range, reason});
}

std::unique_ptr<at::ObserverContext> Recorder::onStart(const at::RecordFunction& call) {
  if (activeRecorder == nullptr) {  // Other threads may inherit the callback.
    return nullptr;
  }
  if (call.scope() == at::RecordScope::BACKWARD_FUNCTION) {
    ++activeRecorder->backwardDepth_;
    return std::make_unique<OpenCall>();
  }
  return activeRecorder->startDispatch(call);
}

void Recorder::onEnd(const at::RecordFunction& call, at::ObserverContext* context) {
  if (activeRecorder == nullptr || context == nullptr) {
    return;
  }
  if (call.scope() == at::RecordScope::BACKWARD_FUNCTION) {
    --activeRecorder->backwardDepth_;
  } else {
    activeRecorder->endDispatch(call, static_cast<OpenCall&>(*context));
  }
}

std::unique_ptr<Recorder::OpenCall> Recorder::startDispatch(const at::RecordFunction& call) {
  Place& place = places_.back();
  if (place.kind == Place::Kind::Group || place.works) {
    return nullptr;
  }
  const std::optional<c10::FunctionSchema> schema = call.operator_schema();
  if (!schema) {
    return nullptr;
  }
  if (place.kind == Place::Kind::Dispatch) {
    place.works = passesOverData(*schema);
    return nullptr;
  }
  auto open = std::make_unique<OpenCall>();
  if (observer_ && !place.position) {
    open->sources = observer_->noteDispatch();
  }
  places_.push_back({.kind = Place::Kind::Dispatch, .works = passesOverData(*schema)});
  open->start = stopwatch_.mark();
  return open;
}

void Recorder::endDispatch(const at::RecordFunction& call, OpenCall& open) {
  const bool works = places_.back().works;
  places_.pop_back();
  if (!works) {
    return;
  }
  const CallLog::Timing timing = timingOf(1, stopwatch_.countSince(open.start));
  const Place& place = places_.back();
  Explanation::Step step = stepOf(Explanation::Step::Kind::Dispatch);
  step.name = call.name();
  step.reason = place.reason == nullptr ? "" : place.reason;
  if (place.position) {
    step.operators = {*place.position};
  } else if (open.sources) {
    step.sources = std::move(*open.sources);
  } else {
    step.isFromPython = true;
    const bool hasRoom = log_.pythonDispatches.size() < kMaxTracebacks;
    auto traceback = torch::CapturedTraceback::gather(hasRoom, /*script=*/false, /*cpp=*/false);
    log_.pythonDispatches.push_back({std::move(step), std::move(traceback), timing});
    return;
  }
  log_.activities[{place.program, place.range, std::move(step)}].push_back(timing);
}

Explanation::Step Recorder::stepOf(Explanation::Step::Kind kind) const {
  return {.kind = kind, .isBackward = backwardDepth_ > 0};
}

}  // namespace fusewire
