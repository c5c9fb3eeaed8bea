#pragma once

#include <memory>

#include "fuser/explain/recorder.h"
#include "fuser/frontend/torchscript/graph_survey.h"

namespace fusewire {

/// Finds out for a recording which graphs TorchScript runs.
class GraphObserver final : public Recorder::Observer {
 public:
  explicit GraphObserver(Recorder& recorder);

  static std::unique_ptr<Recorder::Observer> make(Recorder& recorder);
  /// Null unless this thread is recording.
  static GraphObserver* current();

  /// A group is about to run. `owner` is the graph that holds its node, if that is still there.
  void noteGroup(const std::shared_ptr<torch::jit::Graph>& owner, const torch::jit::Graph* subgraph,
                 std::shared_ptr<const Module> module);

  std::optional<std::vector<SourceLine>> noteDispatch() override;
  void noteEndOfCall() override { noteLastGraph(/*evenWithGroups=*/!recorder_->hasNotedGraph()); }

 private:
  void noteGraph(const std::shared_ptr<torch::jit::Graph>& graph);
  void noteLastGraph(bool evenWithGroups);

  Recorder* recorder_;
  std::shared_ptr<GroupModules> groups_ = std::make_shared<GroupModules>();
  std::shared_ptr<torch::jit::Graph> lastSeen_;
};

}  // namespace fusewire
