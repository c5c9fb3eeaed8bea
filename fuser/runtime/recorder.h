#pragma once

#include "fuser/planning/plan.h"
#include "fuser/runtime/graph_reader.h"
#include "fuser/runtime/graph_survey.h"

namespace fusewire {

/// Notes what this thread's groups do while `fusewire.explain` calls a model.
class Recorder {
 public:
  /// Null unless this thread is recording.
  static Recorder* current();

  /// For a graph that is running, or has run.
  void noteGraph(const std::shared_ptr<torch::jit::Graph>& graph) { survey_.add(graph); }

  /// The graph that holds the group must have been noted.
  void notePlan(const Subgraph& subgraph, const Plan& plan);
  void noteAten(const Subgraph& subgraph, Program::Range range, const std::string& reason);

  bool isEmpty() const { return survey_.operators().empty(); }
  Explanation explanation() const { return {survey_.operators(), steps_}; }

 private:
  std::optional<Explanation::OperatorId> operatorAt(const Subgraph& subgraph,
                                                    size_t position) const;
  void add(const Subgraph& subgraph, Explanation::Step step);

  GraphSurvey survey_;
  std::vector<Explanation::Step> steps_;
};

}  // namespace fusewire
