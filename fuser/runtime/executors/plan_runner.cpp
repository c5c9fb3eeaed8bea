#include "fuser/runtime/executors/plan_runner.h"

#include <ATen/record_function.h>

#include <algorithm>

#include "fuser/library/aten/aten_calls.h"
#include "fuser/library/aten/rng_calls.h"
#include "fuser/library/onednn.h"
#include "fuser/runtime/executors/gpu_streams.h"
#include "fuser/runtime/executors/thread_pool.h"
#include "fuser/runtime/memory/allocation.h"
#include "fuser/runtime/memory/private_weights.h"
#include "fuser/support/activity.h"
#include "fuser/testing/faults.h"

namespace fusewire {

bool PlanRunner::accepts(const Plan& plan, const MetadataCollector& call) {
  return call.metadata().signature.startsWith(plan.signature) &&
         host_.compute(plan.host, call.metadata());
}

bool PlanRunner::run(const Plan& plan, const MetadataCollector& call,
                     const PreallocatedOutputs* preallocated) {
  clear();
  if (!memory_.prepare(plan, host_, call.tensors().first(plan.inputTensorCount), preallocated)) {
    return false;
  }
  const bool passed = performSteps(plan);
  memory_.releaseWorkspaces();
  if (passed) {
    for (const PlannedWrite& write : plan.writes) {
      memory_.tensorOf(write.input).unsafeGetTensorImpl()->bump_version();
    }
  }
  return passed;
}

std::span<c10::IValue> PlanRunner::results(const Plan& plan, const Subgraph& subgraph) {
  const std::span<c10::IValue> made = resultMaker_.make(plan, subgraph, host_, memory_);
  memory_.clear();
  return made;
}

void PlanRunner::clear() {
  memory_.clear();
  resultMaker_.clear();
}

bool PlanRunner::performSteps(const Plan& plan) {
  SavedGenerators generators(plan.rngDevicesToRestore);
  bool hasWritten = false;
  try {
    for (const PlannedStep& step : plan.steps) {
      if (!perform(plan, step)) {
        generators.restore();
        return false;
      }
      hasWritten = hasWritten || step.writesInput;
    }
  } catch (const InternalError& failure) {
    TORCH_CHECK(!hasWritten, "Fusewire failed after it had written to an input: ", failure.what(),
                "\nSet FUSEWIRE=0 to turn fusion off.");
    generators.restore();
    throw;
  }
  return true;
}

bool PlanRunner::perform(const Plan& plan, const PlannedStep& step) {
  if (const auto* call = std::get_if<PlannedCall>(&step.work)) {
    RECORD_USER_SCOPE("fusewire::" + nameOf(call->externOp));
    failIfInjected(Fault::Library);
    counters.libraryCalls.add();
    operands_.clear();
    for (const PlannedOperand& operand : call->operands) {
      operands_.push_back(viewOf(operand));
    }
    if (call->externOp.library == Library::OneDnn) {
      callOneDnn(plan, *call);
    } else if (!callAten(plan, *call)) {
      return false;
    }
  } else if (!launch(std::get<PlannedLaunch>(step.work))) {
    return false;
  }
  for (const MemoryId memory : step.released) {
    memory_.release(memory);
  }
  return true;
}

ArrayView PlanRunner::viewOf(const PlannedOperand& operand) const {
  const PlannedLayout& layout = operand.layout;
  const int64_t byteOffset = host_.integer(operand.offset) * byteSize(operand.dtype);
  return {.data = static_cast<char*>(memory_.addressOf(operand.memory)) + byteOffset,
          .dtype = operand.dtype,
          .sizes = host_.sizes(layout),
          .strides = host_.strides(layout)};
}

void PlanRunner::callOneDnn(const Plan& plan, const PlannedCall& call) {
  std::shared_ptr<PackedCopies> copies;
  if (call.constantWeights) {
    const at::Tensor& weights = memory_.tensorOf(call.operands[ExternOp::kWeights].memory);
    copies = packedCopiesOf(weights, *call.constantWeights, plan);
  }
  const FixedTeam team;
  runOneDnn({.externOp = &call.externOp,
             .operands = operands_,
             .result = viewOf(call.result),
             .threads = team.size(),
             .parallelFor = runOnAtenThreads,
             .hasSymbolicSizes = call.hasSymbolicSizes,
             .packedCopies = copies.get()});
}

bool PlanRunner::callAten(const Plan& plan, const PlannedCall& call) {
  c10::Storage result;
  try {
    result = runAten(call.externOp, call.device, operands_, host_.from(call.scalars),
                     viewOf(call.result));
  } catch (const c10::Error&) {
    if (call.checksOperand()) {
      return false;
    }
    throw;
  }
  if (call.externOp.allocatesResult()) {
    const MemoryId memory = call.result.memory;
    const PlannedLayout& whole = plan.allocations[memory - plan.inputTensorCount].layout;
    memory_.adopt(memory, tensorOn(std::move(result), call.result.dtype, host_.sizes(whole),
                                   host_.strides(whole)));
  }
  return true;
}

bool PlanRunner::launch(const PlannedLaunch& planned) {
  const auto chosen =
      std::ranges::find_if(planned.variants, [this](const PlannedLaunch::Variant& candidate) {
        return host_.integer(candidate.condition) != 0;
      });
  if (chosen == planned.variants.end()) {
    return true;
  }
  const PlannedLaunch::Variant& variant = *chosen;
  kernelBuffers_.clear();
  for (const MemoryId memory : variant.buffers) {
    kernelBuffers_.push_back(memory_.addressOf(memory));
  }
  Launch arguments{.buffers = kernelBuffers_.data(), .scalars = host_.from(variant.scalars)};
  if (variant.bufferElements) {
    arguments.bufferElements =
        host_.integers(*variant.bufferElements, variant.buffers.size()).data();
  }
  if (planned.device.isCpu()) {
    arguments.parallelFor = runOnAtenThreads;
  } else {
    arguments.stream = currentStream(planned.device);
  }
  RECORD_USER_SCOPE("fusewire::" + variant.kernel->kernel.name);
  failIfInjected(Fault::Launching);
  counters.kernelLaunches.add();
  return variant.kernel->compiled->run(arguments);
}

}  // namespace fusewire
