#pragma once

#include <ATen/record_function.h>

#include "fuser/frontend/torchscript/graph_reader.h"
#include "fuser/frontend/torchscript/graph_survey.h"
#include "fuser/planning/plan.h"

namespace fusewire {

/// Notes what this thread's groups do while `fusewire.explain` calls a model.
class Recorder {
 public:
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  /// Starts recording on this thread. A recording that is under way is dropped.
  static void start();
  /// Once the call is over. Nothing if this thread is not recording.
  static std::optional<Explanation> stop();

  /// Null unless this thread is recording.
  static Recorder* current();

  /// For a graph that is running, or has run.
  void noteGraph(const std::shared_ptr<torch::jit::Graph>& graph) { survey_.add(graph); }

  /// The graph that holds the group must have been noted.
  void notePlan(const Subgraph& subgraph, const Plan& plan);
  void noteAten(const Subgraph& subgraph, Program::Range range, const std::string& reason);

 private:
  Recorder();

  Explanation finish();
  static std::unique_ptr<at::ObserverContext> noteDispatch(const at::RecordFunction& call);
  void noteLastGraph(bool evenWithGroups);
  std::optional<Explanation::OperatorId> operatorAt(const Subgraph& subgraph,
                                                    size_t position) const;
  void add(const Subgraph& subgraph, Explanation::Step step);

  at::CallbackHandle observer_;
  std::unordered_set<std::string> dispatched_;  ///< The names of the operators that ATen has run.
  std::shared_ptr<torch::jit::Graph> lastSeen_;
  GraphSurvey survey_;
  std::vector<Explanation::Step> steps_;
};

}  // namespace fusewire
