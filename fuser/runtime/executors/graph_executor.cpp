#include "fuser/runtime/executors/graph_executor.h"

#include <ATen/record_function.h>

#include <numeric>
#include <utility>

#include "fuser/explain/recorder.h"
#include "fuser/planning/graph_cache.h"
#include "fuser/runtime/executors/gpu_streams.h"
#include "fuser/runtime/memory/allocation.h"
#include "fuser/testing/faults.h"

namespace fusewire {
namespace {

/// A step that touches this much takes the GPU ten times as long as its launch takes the host.
constexpr int64_t kMaxBytesPerStep = int64_t{256} << 20;
/// With steps this short, the GPU waits for autograd and the optimiser, which run on the host.
constexpr int64_t kMaxBytesPerChainedStep = int64_t{8} << 20;

GraphCache& graphsOf(const ReplayableRun& run) {
  std::shared_ptr<GraphCache> graphs = run.graphs->load();
  if (!graphs) {
    const auto made = std::make_shared<GraphCache>(run.end - run.begin);
    graphs = run.graphs->compare_exchange_strong(graphs, made) ? made : graphs;
  }
  return *graphs;
}

int64_t bytesPerStep(const RunInCall& call) {
  const ReplayableRun& run = *call.run;
  const c10::IntArrayRef bytes = call.host->integers(run.blockBytes, run.blocks.size());
  return std::reduce(bytes.begin(), bytes.end()) / static_cast<int64_t>(run.end - run.begin);
}

RecordedRun::Shape shapeFor(const RunInCall& call) {
  const bool isBoundByHost = call.plan->trains && bytesPerStep(call) <= kMaxBytesPerChainedStep;
  // Which blocks overlap then depends on how often a loop has exchanged its buffers.
  const bool hasControls = !call.plan->controls.empty();
  return isBoundByHost || hasControls ? RecordedRun::Shape::Chain : RecordedRun::Shape::Branches;
}

class Replay {
 public:
  Replay(const RunInCall& call, cuda::Device& device, void* stream)
      : call_(call), device_(&device), stream_(stream), graphs_(&graphsOf(*call.run)) {
    situation_.reserve(call.plan->varyingSlots.size() + call.run->lateConditions.size() + 1);
    situation_.push_back(reinterpret_cast<intptr_t>(stream));
    for (const HostSlot slot : call.plan->varyingSlots) {
      situation_.push_back(call.host->integer(slot));
    }
    for (const HostSlot slot : call.run->lateConditions) {
      situation_.push_back(call.host->integer(slot));
    }
    addresses_.reserve(call.run->blocks.size());
    for (const MemoryId memory : call.run->blocks) {
      addresses_.push_back(reinterpret_cast<intptr_t>(call.memory->addressOf(memory)));
    }
  }

  bool run() {
    GraphCache::Decision decision = graphs_->decide(situation_, addresses_);
    std::optional<GraphCache::Entry> entry =
        decision.records ? record() : std::move(decision.borrowed);
    if (!entry) {
      return false;
    }
    const bool isReady = decision.records ? entry->graph != nullptr : tryToUpdate(*entry);
    if (isReady) {
      RECORD_USER_SCOPE("fusewire::graph");
      failIfInjected(Fault::Launching);
      entry->graph->launch(stream_);
    }
    graphs_->add(std::move(*entry));
    return isReady;
  }

 private:
  char* borrowScratch(const RecordedRun& graph) {
    if (graph.scratchBytes() > 0) {
      scratch_ = borrowWorkspace(call_.run->device, graph.scratchBytes());
    }
    return static_cast<char*>(scratch_.get());
  }

  GraphCache::Entry record() {
    const cuda::RelaxedCaptureScope relaxed(device_->driver());
    GraphCache::Entry entry{situation_, addresses_, nullptr};
    try {
      failIfInjected(Fault::Recording);
      device_->destroyRetiredIfMany();
      auto graph = std::make_shared<RecordedRun>(*device_, call_);
      graph->record(call_, borrowScratch(*graph), shapeFor(call_));
      entry.graph = device_->share(std::move(graph), call_.run->end - call_.run->begin);
    } catch (const InternalError&) {
      entry.graph = nullptr;  // The steps run one by one, and report any fault of their own.
    }
    return entry;
  }

  std::vector<size_t> findStale(const RecordedRun& graph, const GraphCache::Numbers& before,
                                const char* scratch) const {
    std::vector<MemoryId> moved;
    for (size_t block = 0; block < addresses_.size(); ++block) {
      if (addresses_[block] != before[block]) {
        moved.push_back(call_.run->blocks[block]);
      }
    }
    return graph.findStale(call_, moved, scratch);
  }

  /// After a failure the entry has no graph.
  bool tryToUpdate(GraphCache::Entry& entry) {
    const RecordedRun& graph = *entry.graph;
    const GraphCache::Numbers declined = std::exchange(entry.declined, {});
    char* const scratch = borrowScratch(graph);
    const std::vector<size_t> stale = findStale(graph, entry.addresses, scratch);
    if (stale.empty()) {
      return true;
    }
    // A costly update pays if most addresses have stayed where the call before had them.
    if (!graph.isWorthUpdating(stale) &&
        (declined.empty() || !graph.isWorthUpdating(findStale(graph, declined, graph.scratch())))) {
      entry.declined = addresses_;
      return false;
    }
    const cuda::RelaxedCaptureScope relaxed(device_->driver());
    try {
      entry.graph->update(call_, stale, scratch);
      entry.addresses = addresses_;
      return true;
    } catch (const InternalError&) {
      entry.graph = nullptr;
      return false;
    }
  }

  RunInCall call_;
  cuda::Device* device_;
  void* stream_;
  GraphCache* graphs_;
  GraphCache::Numbers situation_;
  GraphCache::Numbers addresses_;
  c10::DataPtr scratch_;
};

}  // namespace

bool tryToReplay(const RunInCall& call) {
  // A recorder times each step.
  if (bytesPerStep(call) > kMaxBytesPerStep || Recorder::current() != nullptr) {
    return false;
  }
  cuda::Device& device = cuda::Device::at(call.run->device.index);
  const cuda::ContextScope scope(device);
  void* const stream = currentStream(call.run->device);
  // A user's own graph takes the steps one by one.
  return device.isInPrimaryContext() && device.capturedGraph(stream) == nullptr &&
         Replay(call, device, stream).run();
}

}  // namespace fusewire
