#include "loopnest/schedule.h"

#include <algorithm>
#include <unordered_map>

#include "loopnest/grouping.h"
#include "loopnest/schedulers/cpu_scheduler.h"
#include "loopnest/schedulers/gpu_scheduler.h"
#include "loopnest/schedulers/random_scheduler.h"
#include "tensorexpr/builders.h"
#include "tensorexpr/stmt_traversal.h"
#include "tensorexpr/verifier.h"

namespace fusewire {
namespace {

/// float32(half(x))  ->  x, for a float32 `x`.
Stmt skipRoundingOfIntermediates(const Stmt& nest) {
  Rewriter rewriter([](const Expr& node) {
    const auto isCastOf = [](const Expr& e, auto accepts) {
      return e.op() == Op::Cast && accepts(e.operand(0).dtype());
    };
    const auto isFloat32 = [](DType dtype) { return dtype == DType::Float32; };
    const bool isRoundTrip = isFloat32(node.dtype()) && isCastOf(node, isReducedFloat) &&
                             isCastOf(node.operand(0), isFloat32);
    return isRoundTrip ? node.operand(0).operand(0) : node;
  });
  return rewriteExprs(nest, rewriter);
}

ScheduledGroup scheduleGroup(const KernelGroup& group, const ScheduleOptions& options,
                             const Assumptions& assume) {
  Stmts nests = group.nests;
  if (options.relaxed) {
    std::ranges::transform(nests, nests.begin(), skipRoundingOfIntermediates);
  }
  const Target target = options.targetOf(group.device);
  if (options.randomTransformSeed) {
    return scheduleRandomly(nests, target, *options.randomTransformSeed);
  }
  return target.isGpu
             ? scheduleForGpu(nests, target, options.misalignments, assume)
             : scheduleForCpu(nests, target, group.stored.front()->buffer.name + "_s", assume);
}

KernelStep makeStep(Device device, const ScheduledGroup::Variants& variants,
                    const ScheduleOptions& options, Assumptions& assume) {
  KernelStep step{.device = device};
  for (const auto& [condition, body] : variants) {
    KernelCall call = extractKernel(body);
    call.kernel.narrowIndices = options.targetOf(device).isGpu && indicesFitIn32Bits(body, assume);
    call.kernel.allowContraction = options.relaxed;
    verify(call.kernel);
    step.variants.push_back({condition, std::move(call)});
  }
  return step;
}

/// The temporaries of a schedule, with the steps that use them.
class Temporaries {
 public:
  void add(const Buffer& buffer, const Expr& elements, Device device, size_t firstStep) {
    positions_[buffer.name] = all_.size();
    all_.push_back({buffer, elements, device, firstStep, firstStep});
  }

  void noteUses(const KernelStep& step, size_t position) {
    for (const KernelStep::Variant& variant : step.variants) {
      for (const std::string& buffer : variant.call.buffers) {
        if (const auto found = positions_.find(buffer); found != positions_.end()) {
          all_[found->second].lastStep = position;
        }
      }
    }
  }

  const std::vector<Temporary>& all() const { return all_; }

 private:
  std::vector<Temporary> all_;
  std::unordered_map<std::string, size_t> positions_;
};

}  // namespace

Schedule schedule(const std::vector<Stage>& stages, const std::unordered_set<std::string>& outputs,
                  const ScheduleOptions& options, Assumptions& assume) {
  Schedule result;
  Temporaries temporaries;
  for (const KernelGroup& group : groupStages(stages, outputs, options.targetOf, assume)) {
    const ScheduledGroup scheduled = scheduleGroup(group, options, assume);

    for (const Stage* stage : group.stored) {
      if (!stage->isCheck && !outputs.contains(stage->buffer.name)) {
        temporaries.add(stage->buffer, product(stage->sizes), group.device, result.steps.size());
      }
    }
    for (const Scratch& scratch : scheduled.scratch) {
      temporaries.add(scratch.buffer, scratch.elements, group.device, result.steps.size());
    }
    for (const ScheduledGroup::Variants& variants : scheduled.kernels) {
      result.steps.push_back(makeStep(group.device, variants, options, assume));
      temporaries.noteUses(result.steps.back(), result.steps.size() - 1);
    }
  }
  result.workspaces = planWorkspaces(temporaries.all());
  return result;
}

}  // namespace fusewire
