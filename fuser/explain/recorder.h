#pragma once

#include <ATen/record_function.h>

#include <functional>
#include <memory>
#include <unordered_set>

#include "fuser/explain/survey.h"
#include "fuser/planning/plan.h"

namespace fusewire {

/// Notes what this thread's groups do while `fusewire.explain` calls a model.
class Recorder {
 public:
  /// Follows the graphs of a front end that runs operators outside its programs.
  class Observer {
   public:
    virtual ~Observer() = default;
    /// ATen is about to run an operator.
    virtual void noteDispatch() = 0;
    virtual void noteEndOfCall() = 0;
  };
  using ObserverMaker = std::unique_ptr<Observer> (*)(Recorder&);

  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  /// Each later recording gets an observer from `maker`.
  static void setObserverMaker(ObserverMaker maker);

  /// Starts recording on this thread. A recording that is under way is dropped.
  static void start();
  /// Once the call is over. Nothing if this thread is not recording.
  static std::optional<Explanation> stop();

  /// Null unless this thread is recording.
  static Recorder* current();

  Observer* observer() const { return observer_.get(); }

  /// For a graph that is running, or has run. Once the call is over, `list` lists its operators. It
  /// must keep the graph alive, since the address `graph` tells a repeated call from a new one.
  void noteGraph(const void* graph, std::function<void(Survey&)> list);
  /// The same for a program that is a whole graph.
  void noteWholeProgram(const std::shared_ptr<const Module>& module);
  bool hasNotedGraph() const { return !graphs_.empty(); }

  // These count only for a program that a noted graph lists.
  void notePlan(const std::shared_ptr<const Program>& program, const Plan& plan);
  void noteAten(const std::shared_ptr<const Program>& program, Program::Range range,
                const std::string& reason);

 private:
  /// A step whose operators are still positions in `program`.
  struct NotedStep {
    std::shared_ptr<const Program> program;
    size_t begin = 0;  ///< Of the plan, or of what ATen ran.
    Explanation::Step step;

    bool operator==(const NotedStep&) const = default;
  };

  Recorder();

  static std::unique_ptr<at::ObserverContext> noteDispatch(const at::RecordFunction& call);
  void add(NotedStep noted);
  Explanation finish();

  at::CallbackHandle callback_;
  std::unique_ptr<Observer> observer_;
  std::unordered_set<std::string> dispatched_;  ///< The names of the operators that ATen has run.
  std::unordered_set<const void*> graphs_;
  std::vector<std::function<void(Survey&)>> listers_;
  std::vector<NotedStep> steps_;
};

}  // namespace fusewire
