#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cuda_codegen/graphs/capture.h"
#include "cuda_codegen/graphs/dependencies.h"
#include "cuda_codegen/graphs/executable_graph.h"
#include "cuda_codegen/graphs/movable_chain.h"
#include "fuser/runtime/executors/bound_steps.h"

namespace fusewire {

/// A run of steps in one call of its plan.
struct RunInCall {
  const Plan* plan = nullptr;
  const ReplayableRun* run = nullptr;
  const HostValues* host = nullptr;
  const PlanMemory* memory = nullptr;
  StepBinder* binder = nullptr;
};

/// The CUDA graph of a run for one set of sizes. It holds addresses, but no memory.
///
/// One thread at a time may use it, in the device's primary context. After an `InternalError` it is
/// of no more use.
class RecordedRun {
 public:
  /// Works out the nodes and their scratch. Nothing runs.
  RecordedRun(const cuda::Device& device, const RunInCall& call);

  /// What its libraries need for themselves.
  size_t scratchBytes() const { return scratchBytes_; }
  const char* scratch() const { return scratch_; }

  /// Launching takes the host half a microsecond for each node, unless the graph is a chain.
  enum class Shape : uint8_t { Branches, Chain };

  /// Makes the graph, for the call that it was made in.
  void record(const RunInCall& call, char* scratch, Shape shape);

  /// The steps, among its own, that are late, or touch the blocks in `moved` or scratch that is
  /// elsewhere.
  std::vector<size_t> findStale(const RunInCall& call, std::span<const MemoryId> moved,
                                const char* scratch) const;
  /// Whether updating those takes the host less time than running all step by step.
  bool isWorthUpdating(std::span<const size_t> stale) const;
  void update(const RunInCall& call, std::span<const size_t> stale, char* scratch);

  void launch(void* stream) const;

 private:
  struct Step {
    size_t position = 0;                         ///< In the plan.
    std::shared_ptr<const Algorithm> algorithm;  ///< Null for a generated kernel.
    size_t scratchOffset = 0;
    /// Of a library call, from its first update on. Null if each update must ask the library.
    std::optional<std::unique_ptr<cuda::MovableChain>> movable;

    size_t scratchBytes() const { return algorithm ? algorithm->scratchBytes() : 0; }
  };

  void placeScratch();
  char* scratchOf(const Step& step) const {
    return step.scratchBytes() > 0 ? scratch_ + step.scratchOffset : nullptr;
  }
  /// Of a library's step. It lasts until the next step is bound.
  static const BoundCall& bindCall(const Step& step, const RunInCall& call);
  cuda::NodeChain chainOf(const Step& step, const RunInCall& call, cuda::CaptureUse use) const;
  /// For a library call. Null if it must be captured again.
  const cuda::NodeChain* tryToMove(Step& step, const RunInCall& call) const;
  std::vector<cuda::MemoryUse> usesOf(const Step& step, const RunInCall& call) const;

  const cuda::Device* device_;
  cuda::ExecutableGraph graph_;
  std::vector<Step> steps_;
  int64_t libraryCalls_ = 0;
  size_t scratchBytes_ = 0;
  char* scratch_ = nullptr;
};

}  // namespace fusewire
