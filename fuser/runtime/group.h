#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "fuser/runtime/segment.h"
#include "tensorexpr/support/mutex.h"

namespace fusewire {

/// Runs one subgraph, from plans that are made as calls need them. Many threads may call it at
/// once.
///
/// A plan ends at the first instruction that it cannot compile. ATen runs that one, and the next
/// plan binds to what ATen really returned, so no result has to be predicted.
class Group {
 public:
  Group(std::shared_ptr<torch::jit::Graph> graph, Options options);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  const torch::jit::Graph& graph() const { return *subgraph_.graph; }

  /// Replaces the inputs, at the top of `stack`, by the outputs.
  void run(torch::jit::Stack& stack, const PreallocatedOutputs* preallocated = nullptr);

  /// Of all plans so far, each once.
  std::vector<std::shared_ptr<const SharedKernel>> kernels();

 private:
  struct Call;

  /// Runs one plan and what it refuses. Returns where to go on, having finished the frame if that
  /// is the end.
  size_t runSegment(size_t begin, Call& call);
  Segment::Lookup lookUp(Segment& segment, Call& call) const;
  void runInAten(const AtenRunner& runner, Program::Range range, const char* reason,
                 Call& call) const;
  /// Returns false if ATen must run the compiled instructions instead.
  bool runKernels(const Plan& plan, Call& call) const;
  void deliverOutputs(const CacheEntry& entry, std::span<c10::IValue> results, Call& call) const;

  Segment& segmentAt(size_t begin);

  Options options_;
  Subgraph subgraph_;
  AtenRunners atenRunners_;
  std::shared_ptr<OperandVariety> operands_ = std::make_shared<OperandVariety>();

  Mutex mutex_;
  std::vector<std::unique_ptr<Segment>> ownedSegments_;
  std::vector<std::atomic<Segment*>> segments_;  ///< By their first instruction.
};

}  // namespace fusewire
