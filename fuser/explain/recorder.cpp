#include "fuser/explain/recorder.h"

#include <torch/csrc/jit/runtime/graph_executor.h>

#include <algorithm>

#include "passes/nodes.h"

namespace fusewire {
namespace {

thread_local Recorder* activeRecorder = nullptr;

/// Those that ATen runs for the instruction at `position`.
std::vector<torch::jit::Node*> nodesAt(const Subgraph& subgraph, size_t position) {
  torch::jit::Node* const node = subgraph.nodes[position];
  if (node->kind() != c10::prim::Return) {
    return withNestedNodes(node);
  }
  if (subgraph.program->instructions[position].kind == Instruction::Kind::Unknown) {
    return allNodesIn(node->owningBlock());
  }
  return {};
}

/// Such a node notes the graph that it is in, of which the executor has only a copy.
bool holdsNodesOfOurs(torch::jit::Graph& graph) {
  const auto isOurs = [](const torch::jit::Node* node) {
    return node->kind().ns() == pureGroupKind().ns();
  };
  return std::ranges::any_of(allNodesIn(graph.block()), isOurs);
}

/// Runs a graph that is gone at once.
void forgetLastExecutedGraph() {
  torch::jit::Stack nothing;
  torch::jit::GraphExecutor(std::make_shared<torch::jit::Graph>(), "").run(nothing);
}

}  // namespace

Recorder::Recorder()
    : observer_(at::addThreadLocalCallback(at::RecordFunctionCallback(noteDispatch))) {
  forgetLastExecutedGraph();
}

Recorder::~Recorder() {
  activeRecorder = nullptr;
  at::removeCallback(observer_);
}

void Recorder::start() {
  delete activeRecorder;
  activeRecorder = new Recorder;
}

std::optional<Explanation> Recorder::stop() {
  const std::unique_ptr<Recorder> recorder(activeRecorder);
  return recorder ? std::optional(recorder->finish()) : std::nullopt;
}

Recorder* Recorder::current() {
  return activeRecorder;
}

void Recorder::notePlan(const Subgraph& subgraph, const Plan& plan) {
  for (const PlannedStep& planned : plan.steps) {
    Explanation::Step step;
    if (const auto* call = std::get_if<PlannedCall>(&planned.work)) {
      step.externOp = nameOf(call->externOp);
    } else {
      for (const PlannedLaunch::Variant& variant : std::get<PlannedLaunch>(planned.work).variants) {
        step.kernels.push_back(variant.kernel);
      }
    }
    for (const size_t position : planned.provenance.instructions) {
      const std::optional<Explanation::OperatorId> id = operatorAt(subgraph, position);
      if (id && (step.operators.empty() || step.operators.back() != *id)) {
        step.operators.push_back(*id);
      }
    }
    for (const auto& [position, reason] : planned.provenance.stored) {
      if (const std::optional<Explanation::OperatorId> id = operatorAt(subgraph, position)) {
        step.stored.push_back({*id, reason});
      }
    }
    add(subgraph, std::move(step));
  }
}

void Recorder::noteAten(const Subgraph& subgraph, Program::Range range, const std::string& reason) {
  const Options options = currentOptions();
  Explanation::Step step{.refusal = reason};
  for (size_t position = range.begin; position < range.end;
       position = subgraph.program->instructions[position].end) {
    for (const torch::jit::Node* node : nodesAt(subgraph, position)) {
      const std::optional<Explanation::OperatorId> id = survey_.idOf(node);
      if (id && (worksOnTensors(node, options) || range.end == range.begin + 1)) {
        step.operators.push_back(*id);
      }
    }
  }
  if (!step.operators.empty()) {
    add(subgraph, std::move(step));
  }
}

Explanation Recorder::finish() {
  noteLastGraph(/*evenWithGroups=*/survey_.operators().empty());
  Explanation result{survey_.operators(), steps_};
  for (Explanation::Operator& op : result.operators) {
    if (op.mayBeSkipped && !dispatched_.contains(op.name)) {
      op.whyOutside.clear();
    }
  }
  return result;
}

std::unique_ptr<at::ObserverContext> Recorder::noteDispatch(const at::RecordFunction& call) {
  if (activeRecorder != nullptr) {  // Other threads may inherit the callback.
    activeRecorder->dispatched_.insert(call.name());
    activeRecorder->noteLastGraph(/*evenWithGroups=*/false);
  }
  return nullptr;
}

void Recorder::noteLastGraph(bool evenWithGroups) {
  const std::shared_ptr<torch::jit::Graph> last = torch::jit::lastExecutedOptimizedGraph();
  if (last && (evenWithGroups || (last != lastSeen_ && !holdsNodesOfOurs(*last)))) {
    noteGraph(last);
  }
  lastSeen_ = last;
}

/// An instruction of a user's definition counts as the operator that it defines.
std::optional<Explanation::OperatorId> Recorder::operatorAt(const Subgraph& subgraph,
                                                            size_t position) const {
  while (position > 0 && subgraph.nodes[position]->owningGraph() != subgraph.graph.get()) {
    --position;
  }
  return survey_.idOf(subgraph.nodes[position]);
}

/// Once, however often a loop repeats it.
void Recorder::add(const Subgraph& subgraph, Explanation::Step step) {
  if (const std::optional<size_t> group = survey_.groupOf(*subgraph.graph)) {
    step.group = *group;
    if (std::ranges::find(steps_, step) == steps_.end()) {
      steps_.push_back(std::move(step));
    }
  }
}

}  // namespace fusewire
