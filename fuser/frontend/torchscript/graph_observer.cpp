#include "fuser/frontend/torchscript/graph_observer.h"

#include <torch/csrc/jit/runtime/graph_executor.h>

#include <algorithm>

#include "fuser/frontend/torchscript/source_lines.h"
#include "passes/nodes.h"

namespace fusewire {

GraphObserver::GraphObserver(Recorder& recorder) : recorder_(&recorder) {
  // A graph that is gone at once takes the place of the last that ran before the recording.
  torch::jit::Stack nothing;
  torch::jit::GraphExecutor(std::make_shared<torch::jit::Graph>(), "").run(nothing);
}

std::unique_ptr<Recorder::Observer> GraphObserver::make(Recorder& recorder) {
  return std::make_unique<GraphObserver>(recorder);
}

GraphObserver* GraphObserver::current() {
  const Recorder* const recorder = Recorder::current();
  return recorder == nullptr ? nullptr : dynamic_cast<GraphObserver*>(recorder->observer());
}

void GraphObserver::noteGroup(const std::shared_ptr<torch::jit::Graph>& owner,
                              const torch::jit::Graph* subgraph,
                              std::shared_ptr<const Module> module) {
  noteLastGraph(/*evenWithGroups=*/false);
  if (owner) {
    groups_->emplace(subgraph, std::move(module));
    noteGraph(owner);
  }
}

std::optional<std::vector<SourceLine>> GraphObserver::noteDispatch() {
  noteLastGraph(/*evenWithGroups=*/false);
  return sourceLinesOfRunningNode();
}

void GraphObserver::noteGraph(const std::shared_ptr<torch::jit::Graph>& graph) {
  recorder_->noteGraph(graph.get(), [graph, groups = groups_](Survey& survey) {
    surveyGraph(*graph, *groups, survey);
  });
}

/// A graph with groups is noted by those, since the executor has only a copy of it.
void GraphObserver::noteLastGraph(bool evenWithGroups) {
  const std::shared_ptr<torch::jit::Graph> last = torch::jit::lastExecutedOptimizedGraph();
  if (last && (evenWithGroups || (last != lastSeen_ &&
                                  std::ranges::none_of(allNodesIn(last->block()), isGroupNode)))) {
    noteGraph(last);
  }
  lastSeen_ = last;
}

}  // namespace fusewire
