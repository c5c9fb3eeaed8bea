#include "loopnest/schedule.h"

#include <algorithm>
#include <memory>

#include "loopnest/finalize/narrow_indices.h"
#include "loopnest/finalize/relaxed_numerics.h"
#include "loopnest/finalize/shared_kernels.h"
#include "loopnest/fusion/input_writes.h"
#include "loopnest/graph/passes.h"
#include "loopnest/memory/in_place.h"
#include "loopnest/schedule_builder.h"
#include "loopnest/schedulers/common/random_scheduler.h"
#include "loopnest/schedulers/common/scans_and_sorts.h"
#include "loopnest/schedulers/cpu/depthwise.h"
#include "loopnest/schedulers/cpu/reduction_scheduler.h"
#include "loopnest/schedulers/cpu/scatter.h"
#include "loopnest/schedulers/cpu/scheduler.h"
#include "loopnest/schedulers/gpu/reduction_scheduler.h"
#include "loopnest/schedulers/gpu/scheduler.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/verifier.h"

namespace fusewire {
namespace {

ScheduledGroup scheduleNests(const Stmts& nests, const Target& target, const std::string& name,
                             const ScheduleOptions& options, const Assumptions& assume) {
  if (options.randomTransformSeed) {
    return scheduleRandomly(nests, target, *options.randomTransformSeed);
  }
  return target.isGpu ? scheduleForGpu(nests, target, options.misalignments, assume)
                      : scheduleForCpu(nests, target, name, assume);
}

std::unique_ptr<ReductionScheduler> makeReductionScheduler(const Target& target, std::string name,
                                                           const ScheduleOptions& options,
                                                           const Assumptions& assume) {
  if (target.isGpu) {
    return std::make_unique<GpuReductionScheduler>(target, options.misalignments, std::move(name),
                                                   assume);
  }
  return std::make_unique<CpuReductionScheduler>(target, std::move(name), assume);
}

ScheduledGroup scheduleGroup(const KernelGroup& group, const ScheduleOptions& options,
                             const Assumptions& assume) {
  const Target target = options.targetOf(group.device);
  if (group.stored.front()->call) {
    return scheduleDepthwise(*group.stored.front(), target);
  }
  const std::string& name = group.stored.front()->buffer.name;
  ScheduledGroup result;
  if (!group.nests.empty()) {
    result = scheduleNests(group.nests, target, name + "_s", options, assume);
  }
  const auto scheduler = makeReductionScheduler(target, name + "_r", options, assume);
  for (const ReductionNest& nest : group.reductions) {
    if (nest.sweeps) {
      result.append(scheduleSweeps(nest, target, assume));
    } else if (group.scatters && !target.isGpu) {
      result.append(
          scheduleCpuScatter(nest, group.stored.front()->sizes, target, options.threads, assume));
    } else if (options.randomTransformSeed && !nest.folds.empty()) {
      result.append(factorRandomly(nest, *scheduler, *options.randomTransformSeed));
    } else {
      result.append(scheduler->schedule(nest));
    }
  }
  return result;
}

KernelStep makeStep(Device device, const ScheduledGroup::Variants& variants, bool isRelaxed,
                    const TargetOf& targetOf, Assumptions& assume) {
  KernelStep step{.device = device};
  for (const auto& [condition, body] : variants) {
    KernelCall call = extractKernel(body);
    if (targetOf(device).isGpu && indicesFitIn32Bits(body, assume)) {
      call = withNarrowIndices(std::move(call));
    }
    call.kernel.allowContraction = isRelaxed;
    verify(call.kernel);
    step.variants.push_back({condition, std::move(call)});
  }
  return step;
}

GroupKernels makeKernels(const KernelGroup& group, const ScheduleOptions& options,
                         Assumptions& assume) {
  const bool isRelaxed = options.relaxed && !needsExactTerms(group);
  ScheduledGroup scheduled =
      scheduleGroup(isRelaxed ? skipRoundingOfIntermediates(group) : group, options, assume);
  GroupKernels kernels{.scratch = std::move(scheduled.scratch)};
  for (const ScheduledGroup::Variants& variants : scheduled.kernels) {
    kernels.steps.push_back(makeStep(group.device, variants, isRelaxed, options.targetOf, assume));
  }
  return kernels;
}

void addKernels(const KernelGroup& group, GroupKernels kernels, ScheduleBuilder& builder) {
  for (const Stage* stage : group.stored) {
    if (!stage->isCheck) {
      builder.addBuffer(stage->buffer, product(stage->sizes), group.device);
    }
  }
  for (const Scratch& scratch : kernels.scratch) {
    builder.addBuffer(scratch.buffer, scratch.elements, group.device);
  }
  for (KernelStep& step : kernels.steps) {
    builder.addStep(std::move(step));
  }
}

}  // namespace

Schedule schedule(std::vector<Stage> stages, const std::unordered_set<std::string>& outputs,
                  const ScheduleOptions& options, Assumptions& assume) {
  if (std::ranges::any_of(stages, [](const Stage& stage) { return stage.call.has_value(); })) {
    const auto take = [&](const char* pass, Stages result) {
      stages = std::move(result);
      if (options.afterPass) {
        options.afterPass(pass, stages);
      }
    };
    take("implementations", generateDepthwise(std::move(stages), options.targetOf));
    take("layouts", followLayouts(std::move(stages), outputs, assume));
    take("epilogues", foldEpilogues(std::move(stages), outputs, options.relaxed));
    take("operands", readOperandsInPlace(std::move(stages), outputs, assume));
  }
  std::vector<KernelGroup> groups = groupAroundWrites(stages, outputs, options.targetOf, assume);

  ScheduleBuilder builder(outputs, reuseInPlace(groups, outputs));
  const auto scheduleOne = [&options](const KernelGroup& group, Assumptions& known) {
    return makeKernels(group, options, known);
  };
  SharedKernels shared(groups, options.misalignments, scheduleOne, assume);
  for (const KernelGroup& group : groups) {
    if (const Stage& stage = *group.stored.front();
        stage.call && stage.call->routine.library != Library::Generated) {
      const bool isAten = stage.call->routine.allocatesResult();
      builder.addBuffer(stage.buffer, product(stage.sizes), stage.device, isAten);
      builder.addStep(CallStep{stage.device, *stage.call});
    } else {
      addKernels(group, shared.kernelsFor(group), builder);
    }
    builder.explainNewSteps(group);
  }
  Schedule result = std::move(builder).finish(assume);
  for (const Stage& stage : stages) {
    if (stage.pieces.empty() && !stage.call) {
      result.absorbed.insert(stage.buffer.name);
    }
  }
  return result;
}

}  // namespace fusewire
