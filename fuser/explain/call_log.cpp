#include "fuser/explain/call_log.h"

#include <torch/csrc/profiler/combined_traceback.h>

#include <algorithm>

namespace fusewire {
namespace {

/// Finds the operators that the activities of calls stand for.
class LogReader {
 public:
  using Step = Explanation::Step;
  using Timings = std::map<Step, CallLog::Timing>;

  explicit LogReader(const Survey& survey) : survey_(&survey) {
    for (OperatorId id = 0; id < survey.operators().size(); ++id) {
      if (!operatorAt(id).isInput) {
        bySources_[operatorAt(id).sources].push_back(id);
      }
    }
  }

  Timings read(const CallLog& log) const {
    Timings totals;
    for (const auto& [activity, timings] : log.activities) {
      const std::vector<Step> steps = stepsFor(activity);
      for (size_t turn = 0; turn < timings.size() && !steps.empty(); ++turn) {
        add(totals, steps[turn % steps.size()], timings[turn]);
      }
    }
    addPythonDispatches(totals, log.pythonDispatches);
    return totals;
  }

 private:
  using OperatorId = Explanation::OperatorId;
  using Entries = std::vector<Survey::Entry>;

  const Explanation::Operator& operatorAt(OperatorId id) const { return survey_->operators()[id]; }

  static void add(Timings& totals, const Step& step, const CallLog::Timing& timing) {
    const auto [total, isFirst] = totals.try_emplace(step, timing);
    if (!isFirst) {
      total->second.order = std::min(total->second.order, timing.order);
      total->second.runs += timing.runs;
      total->second.seconds += timing.seconds;
    }
  }

  static void addPythonDispatches(Timings& totals,
                                  const std::vector<CallLog::PythonDispatch>& dispatches) {
    std::vector<torch::CapturedTraceback*> tracebacks;
    for (const CallLog::PythonDispatch& dispatch : dispatches) {
      tracebacks.push_back(dispatch.traceback.get());
    }
    const torch::SymbolizedTracebacks symbolized = torch::symbolize(tracebacks);
    for (size_t position = 0; position < dispatches.size(); ++position) {
      Step step = dispatches[position].step;
      for (const uint64_t index : symbolized.tracebacks.at(position)) {
        const torch::unwind::Frame& frame = symbolized.all_frames.at(index);
        step.sources.push_back({.file = frame.filename, .line = frame.lineno});
      }
      add(totals, step, dispatches[position].timing);
    }
  }

  /// Several, if operators have the same sources, as repeated layers do. They run in turn.
  std::vector<Step> stepsFor(const CallLog::Activity& activity) const {
    const Entries* entries =
        activity.program == nullptr ? nullptr : survey_->entriesOf(*activity.program);
    const bool isInProgram = entries != nullptr && activity.range.begin < entries->size();
    if (activity.step.kind != Step::Kind::Dispatch || !activity.step.operators.empty()) {
      return isInProgram ? std::vector{resolved(activity, *entries)} : std::vector<Step>();
    }
    const std::vector<Step> steps =
        isInProgram ? stepsInRange(activity, *entries) : std::vector<Step>();
    return steps.empty() ? stepsOutsideGroups(activity.step) : steps;
  }

  Step resolved(const CallLog::Activity& activity, const Entries& entries) const {
    Step step = activity.step;
    step.group = entries[activity.range.begin].group;
    step.operators.clear();
    const bool isFallbacks = step.kind == Step::Kind::Dispatch || step.kind == Step::Kind::Refusal;
    for (const size_t position : activity.step.operators) {
      // What a plan does as it ends counts for the next instruction, which is not the plan's.
      const bool isOwn = isFallbacks || position != activity.range.end;
      const std::optional<OperatorId> id = isOwn ? entries[position].id : std::nullopt;
      if (id && (step.operators.empty() || step.operators.back() != *id)) {
        step.operators.push_back(*id);
      }
    }
    std::erase_if(step.stored, [&](const auto& stored) { return !entries[stored.producer].id; });
    for (Step::Stored& stored : step.stored) {
      stored.producer = *entries[stored.producer].id;
    }
    if (isFallbacks && !step.operators.empty()) {
      const std::string& own = operatorAt(step.operators.front()).whyOutside;
      const size_t position = activity.step.operators.front();
      const Program::Range alone{position, activity.program->instructions[position].end};
      step.reason = own.empty() ? step.reason : own;
      step.sharesReason = own.empty() && alone != activity.range;
    }
    return step;
  }

  /// The operators that `isEligible` and that stand where the interpreter stood for `dispatch`.
  /// Its sources go on through the calls that were not inlined.
  template <typename Predicate>
  std::vector<OperatorId> findAtSources(const Step& dispatch, Predicate isEligible) const {
    for (std::vector<SourceLine> sources = dispatch.sources;; sources.pop_back()) {
      std::vector<OperatorId> found;
      if (const auto there = bySources_.find(sources); there != bySources_.end()) {
        std::ranges::copy_if(there->second, std::back_inserter(found), isEligible);
      }
      const auto hasName = [&](OperatorId id) { return operatorAt(id).name == dispatch.name; };
      // Some nodes, such as `aten::Bool`, dispatch other operators than their own.
      if (sources.empty() || std::ranges::any_of(found, hasName)) {
        std::erase_if(found, std::not_fn(hasName));
      } else if (found.size() > 1) {
        found.erase(found.begin(), found.end() - 1);
      }
      if (!found.empty() || sources.empty()) {
        return found;
      }
    }
  }

  std::vector<Step> stepsInRange(const CallLog::Activity& activity, const Entries& entries) const {
    const auto isInRange = [&](OperatorId id) {
      const std::optional<size_t> position = survey_->positionOf(id, *activity.program);
      return position && activity.range.begin <= *position && *position < activity.range.end;
    };
    std::vector<Step> steps;
    for (const OperatorId id : findAtSources(activity.step, isInRange)) {
      CallLog::Activity placed = activity;
      placed.step.operators = {survey_->positionOf(id, *activity.program).value()};
      placed.step.sources.clear();
      steps.push_back(resolved(placed, entries));
    }
    return steps;
  }

  std::vector<Step> stepsOutsideGroups(const Step& dispatch) const {
    std::vector<Step> steps;
    const auto isOutside = [&](OperatorId id) { return !operatorAt(id).whyOutside.empty(); };
    for (const OperatorId id : findAtSources(dispatch, isOutside)) {
      steps.push_back({.kind = dispatch.kind,
                       .name = dispatch.name,
                       .operators = {id},
                       .isBackward = dispatch.isBackward,
                       .reason = operatorAt(id).whyOutside});
    }
    return steps.empty() ? std::vector{dispatch} : steps;
  }

  const Survey* survey_;
  std::map<std::vector<SourceLine>, std::vector<OperatorId>> bySources_;
};

Survey surveyOf(const CallLog& log) {
  Survey survey;
  for (const std::function<void(Survey&)>& list : log.graphs) {
    list(survey);
  }
  for (const std::shared_ptr<const Module>& module : log.modules) {
    if (survey.entriesOf(*module->program) == nullptr) {
      survey.addWholeProgram(*module);
    }
  }
  return survey;
}

}  // namespace

Explanation explainLastCall(std::span<const CallLog> calls) {
  const Survey survey = surveyOf(calls.back());
  const LogReader reader(survey);
  LogReader::Timings timings = reader.read(calls.back());
  for (const CallLog& earlier : calls.first(calls.size() - 1)) {
    for (const auto& [step, timing] : reader.read(earlier)) {
      const auto same = timings.find(step);
      if (same != timings.end() && same->second.runs == timing.runs) {
        same->second.seconds = std::min(same->second.seconds, timing.seconds);
      }
    }
  }

  std::map<size_t, Explanation::TimedStep> ordered;
  for (const auto& [step, timing] : timings) {
    ordered[timing.order] = {step, timing.runs, timing.seconds};
  }
  Explanation result{survey.operators()};
  for (auto& [order, step] : ordered) {
    result.steps.push_back(std::move(step));
  }
  return result;
}

}  // namespace fusewire
