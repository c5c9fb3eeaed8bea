#pragma once

#include <ATen/record_function.h>

#include <functional>
#include <memory>
#include <unordered_set>

#include "fuser/explain/call_log.h"
#include "fuser/explain/stopwatch.h"

namespace fusewire {

/// While it lives, notes and times what this thread's groups and ATen do, for `fusewire.explain`.
/// A thread may have only one.
class Recorder {
 public:
  /// Follows the graphs of a front end that runs operators outside its programs.
  class Observer {
   public:
    virtual ~Observer() = default;
    /// ATen is about to run an operator. Returns where the front end's interpreter stands, with the
    /// innermost call first, or nothing if that is not running.
    virtual std::optional<std::vector<SourceLine>> noteDispatch() = 0;
    virtual void noteEndOfCall() = 0;
  };
  using ObserverMaker = std::unique_ptr<Observer> (*)(Recorder&);

  /// Says what the thread does while this lives. The recorder may be null.
  class Scope {
   public:
    /// It runs a group, whose own use of ATen is no step.
    Scope(Recorder* recorder, const std::shared_ptr<const Module>& module) : recorder_(recorder) {
      if (recorder != nullptr) {
        recorder->enterGroup(module);
      }
    }
    /// It runs a range of that group in ATen. `reason` is null for instructions outside all groups.
    Scope(Recorder* recorder, Program::Range range, const char* reason) : recorder_(recorder) {
      if (recorder != nullptr) {
        recorder->enterFallback(range, reason);
      }
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      if (recorder_ != nullptr) {
        recorder_->places_.pop_back();
      }
    }

   private:
    Recorder* recorder_;
  };

  /// `gpus` are those on which the call may work.
  explicit Recorder(std::vector<Device> gpus);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  /// Each later recorder gets an observer from `maker`.
  static void setObserverMaker(ObserverMaker maker);

  /// Null unless this thread is recording.
  static Recorder* current();

  Observer* observer() const { return observer_.get(); }
  Stopwatch& stopwatch() { return stopwatch_; }

  /// For a graph that is running, or has run. Once the call is over, `list` lists its operators. It
  /// must keep the graph alive, since the address `graph` tells a repeated call from a new one.
  void noteGraph(const void* graph, std::function<void(Survey&)> list);
  bool hasNotedGraph() const { return !log_.graphs.empty(); }

  /// For a plan of the current group, which has run to its end.
  void notePlan(const Plan& plan, const StepTimer& timer);
  /// The fallback is about to run the current group's instruction at `position`.
  void noteInstruction(size_t position);

  /// Once the call is over.
  CallLog finish() &&;

 private:
  struct Place {
    enum class Kind : uint8_t { Outside, Group, Fallback, Dispatch };

    Kind kind = Kind::Outside;
    const Program* program = nullptr;
    Program::Range range;
    const char* reason = nullptr;
    std::optional<size_t> position;
    bool works = false;  ///< Of a dispatch: it, or one within it, makes more than a view.
  };
  struct OpenCall;

  void enterGroup(const std::shared_ptr<const Module>& module);
  void enterFallback(Program::Range range, const char* reason);

  static std::unique_ptr<at::ObserverContext> onStart(const at::RecordFunction& call);
  static void onEnd(const at::RecordFunction& call, at::ObserverContext* context);
  std::unique_ptr<OpenCall> startDispatch(const at::RecordFunction& call);
  void endDispatch(const at::RecordFunction& call, OpenCall& open);

  void noteHostCall(const Plan& plan, const PlannedHostCall& call, const StepTimer& timer);
  Explanation::Step stepOf(Explanation::Step::Kind kind) const;
  CallLog::Timing timingOf(int64_t runs, double seconds) { return {timings_++, runs, seconds}; }

  Stopwatch stopwatch_;
  CallLog log_;
  std::unique_ptr<Observer> observer_;
  at::CallbackHandle callback_ = 0;
  std::vector<Place> places_;              ///< The innermost last.
  std::unordered_set<const void*> noted_;  ///< Graphs and modules.
  size_t timings_ = 0;
  int backwardDepth_ = 0;
};

}  // namespace fusewire
