#pragma once

// How to run some of a group's instructions, for all calls of one kind.

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "fuser/cache/kernel_cache.h"
#include "fuser/planning/planned_controls.h"
#include "fuser/planning/provenance.h"
#include "fuser/program/program.h"
#include "fuser/specialize/input_metadata.h"
#include "fuser/specialize/output_spec.h"
#include "tensorexpr/interpreter/host_program.h"

namespace fusewire {

struct PlannedLayout {
  size_t rank = 0;
  HostSlot sizes = 0;
  HostSlot strides = 0;
};

/// A fresh tensor: one that outlives the plan, or a temporary that is in no workspace.
struct PlannedAllocation {
  DType dtype = DType::Float32;
  Device device;
  PlannedLayout layout;
  std::optional<HostSlot> hostValue;  ///< Its one element, if no kernel is needed for that.
  bool isMadeByAten = false;
  bool isLate = false;  ///< A control has it allocated, once its sizes are known.
};

/// A part of an input that a kernel writes. The plan serves only calls in which no other input
/// overlaps it.
struct PlannedWrite {
  MemoryId input = 0;
  HostSlot byteOffset = 0;
  HostSlot bytes = 0;         ///< From its first element to its last.
  bool isRepeatable = false;  ///< ATen may start the call over after it.
  bool bumpsVersion = true;
};

struct PlannedWorkspace {
  Device device;
  HostSlot bytes = 0;
  std::vector<HostSlot> byteOffsets;  ///< Of its temporaries.
};

struct PlannedLaunch {
  struct Variant {
    HostSlot condition = 0;
    std::shared_ptr<const SharedKernel> kernel;
    std::vector<MemoryId> buffers;
    HostSlot scalars = 0;
    std::optional<HostSlot> bufferElements;  ///< Only for the interpreter.
  };

  Device device;
  std::vector<Variant> variants;  ///< The first whose condition holds runs, if any.
};

struct PlannedOperand {
  MemoryId memory = 0;
  DType dtype = DType::Float32;
  PlannedLayout layout;
  HostSlot offset = 0;  ///< In elements.
};

class PrivateWeights;
/// Where a call finds, and keeps alive, what has been packed of its weights.
using WeightsSlot = std::atomic<std::shared_ptr<PrivateWeights>>;

/// Packed weights. A call makes them before its steps, unless an earlier one has kept them.
struct PlannedCopy {
  MemoryId weights = 0;
  HostSlot bytes = 0;
  std::shared_ptr<const SharedKernel> kernel;  ///< It takes no scalars.
  std::vector<MemoryId> buffers;
  std::optional<HostSlot> bufferElements;  ///< Only for the interpreter.
  std::shared_ptr<WeightsSlot> slot;
};

struct PlannedCall {
  Device device;
  ExternOp externOp;
  std::vector<PlannedOperand> operands;
  PlannedOperand result;
  HostSlot scalars = 0;
  /// Set if the weights are the same part of a constant in every call.
  std::shared_ptr<WeightsSlot> constantWeights;

  /// Whether ATen raises for some values of its operand. That counts as a failed check.
  bool checksOperand() const {
    return externOp.calls(RngCall::Bernoulli) && !operands.empty() && device.isCpu();
  }
};

struct PlannedStep {
  std::variant<PlannedLaunch, PlannedCall> work;
  // What it may touch. A block that it writes is not among those that it reads.
  std::vector<MemoryId> reads;
  std::vector<MemoryId> writes;
  std::vector<MemoryId> released;  ///< The allocations that nothing needs afterwards.
  bool writesInput = false;
  bool isLate = false;  ///< Its sizes, offsets or scalars wait for a control.
  Provenance provenance;

  bool isCpuKernel() const {
    const auto* launch = std::get_if<PlannedLaunch>(&work);
    return launch != nullptr && launch->device.isCpu();
  }
};

class GraphCache;
/// Where a call finds the graphs that have been recorded, once there is a call.
using GraphsSlot = std::atomic<std::shared_ptr<GraphCache>>;

/// Consecutive steps on one GPU that a CUDA graph can hold. No control is among them.
struct ReplayableRun {
  size_t begin = 0;
  size_t end = 0;
  Device device;
  std::vector<MemoryId> blocks;  ///< All that they touch, ascending.
  HostSlot blockBytes = 0;       ///< For each, from its first element to its last.
  /// Those that choose the kernels of its late steps, whose arguments each replay renews.
  std::vector<HostSlot> lateConditions;
  std::shared_ptr<GraphsSlot> graphs;
};

/// A view of an input or of an allocation.
struct PlannedView {
  MemoryId base = 0;
  DType dtype = DType::Float32;
  PlannedLayout layout;
  HostSlot offset = 0;
  bool isDetached = false;
  bool isOpaque = false;  ///< Autograd is not to know that it is a view.
  /// Makes it a quantised tensor of those integers. Its scale and its zero point are there.
  std::optional<HostSlot> quantization;
  Encoding encoding = Encoding::Plain;  ///< Makes it the tensor that this one stands for.
};

/// How to make one of the values that a plan gives.
struct PlannedResult {
  enum class Kind : uint8_t {
    Number,  ///< `index` is a `HostSlot`.
    Tensor,  ///< `index` is the `MemoryId` of an input or an allocation.
    View,    ///< `index` counts the plan's views.
    Device,
    List,
    Nested,  ///< `items` are the parts of a `Value::Nested`.
    None,
    // Only a host call takes these:
    Text,    ///< `index` counts the plan's texts.
    Object,  ///< `index` counts the inputs that are instances of classes.
  };

  Kind kind = Kind::None;
  uint32_t index = 0;
  DType dtype = DType::Index;
  Device device;
  std::vector<PlannedResult> items;
};

struct ResolvedOperator;
/// Where a call finds the dispatcher's operator, once there is a call.
using OperatorSlot = std::atomic<std::shared_ptr<const ResolvedOperator>>;

/// See tensorexpr/lowering/host_call.h.
struct PlannedHostCall {
  struct Result {
    MemoryId memory = 0;
    std::optional<HostSlot> quantization;  ///< As a view's.
  };

  std::string name;
  std::string overload;
  std::shared_ptr<OperatorSlot> resolved;
  std::vector<PlannedResult> arguments;
  std::vector<Result> results;
  bool hasEffects = false;
  size_t instruction = 0;
  // The allocations that nothing needs any more.
  std::vector<MemoryId> releasedBefore;
  std::vector<MemoryId> releasedAfter;
};

/// What each turn of a loop appends to a list.
struct PlannedItem {
  uint32_t collection = 0;
  PlannedResult value;
  HostSlot isAppended = 0;
};

struct Derivative;
class BackwardPasses;
/// Where a call finds the backward passes that have been made, once there is a call.
using PassesSlot = std::atomic<std::shared_ptr<BackwardPasses>>;

/// How a plan's results get their histories.
struct PlannedDerivative {
  std::shared_ptr<const Derivative> derivative;
  std::vector<PlannedResult> values;  ///< By slot.
  std::shared_ptr<PassesSlot> passes;
};

struct Plan {
  /// Generated code stands for these instructions.
  Program::Range compiled;
  /// ATen then runs these, and what follows them has plans of its own.
  Program::Range refused;
  std::string refusal;      ///< Why it runs the first of them.
  bool speculates = false;  ///< See `Lowering::speculate`. So does any assumption that is late.

  size_t inputTensorCount = 0;
  Signature signature;
  /// From a description's numbers. It fails unless the plan's assumptions hold.
  HostProgram host;

  std::vector<PlannedAllocation> allocations;
  std::vector<PlannedWrite> writes;
  HostSlot inputBytes = 0;  ///< For each input tensor, if there are writes.
  std::vector<PlannedWorkspace> workspaces;
  std::vector<PlannedCopy> keptCopies;
  std::vector<PlannedStep> steps;
  std::vector<PlannedControl> controls;
  std::vector<PlannedItem> items;
  std::vector<PlannedHostCall> hostCalls;
  std::vector<std::string> texts;
  size_t argumentCount = 0;  ///< The most buffers and operands that all steps take together.
  std::vector<ReplayableRun> replayableRuns;
  bool trains = false;  ///< See `Options::trains`.
  /// If there are any: the host's values that may differ from call to call, each once, but
  /// for late ones.
  std::vector<HostSlot> varyingSlots;
  std::optional<std::string> cacheFolder;  ///< For the algorithms that timings choose.
  std::vector<PlannedView> views;
  /// The devices whose generators a step advances, if a step may also fail. ATen then draws again.
  std::vector<Device> rngDevicesToRestore;

  /// The values that `outputSpec` needs and that the plan itself makes.
  std::vector<ValueId> resultIds;
  std::vector<PlannedResult> results;
  OutputSpec outputSpec;
  std::optional<PlannedDerivative> derivative;  ///< Set if a result needs a gradient.

  /// Whether its guards hold for `call`, which is described at least as far as the plan looks. If
  /// so, `hostValues` starts with the results of `host`. It is never shrunk.
  bool serves(const InputMetadata& call, std::vector<Scalar>& hostValues) const {
    if (!call.signature.startsWith(signature)) {
      return false;
    }
    hostValues.resize(std::max(hostValues.size(), host.resultCount()));
    return host.run(call.numbers.data(), hostValues.data());
  }
};

}  // namespace fusewire
