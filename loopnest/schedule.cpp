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

ScheduledCluster scheduleNests(const Stmts& nests, const Target& target, const std::string& name,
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

ScheduledCluster scheduleCluster(const KernelCluster& cluster, const ScheduleOptions& options,
                                 const Assumptions& assume) {
  const Target target = options.targetOf(cluster.device);
  if (cluster.stored.front()->call) {
    return scheduleDepthwise(*cluster.stored.front(), target);
  }
  const std::string& name = cluster.stored.front()->buffer.name;
  ScheduledCluster result;
  if (!cluster.nests.empty()) {
    result = scheduleNests(cluster.nests, target, name + "_s", options, assume);
  }
  const auto scheduler = makeReductionScheduler(target, name + "_r", options, assume);
  for (const ReductionNest& nest : cluster.reductionNests) {
    if (nest.scansOrSorts) {
      result.append(scheduleScansOrSorts(nest, target, assume));
    } else if (cluster.scatters && !target.isGpu) {
      result.append(
          scheduleCpuScatter(nest, cluster.stored.front()->sizes, target, options.threads, assume));
    } else if (options.randomTransformSeed && !nest.reductions.empty()) {
      result.append(factorRandomly(nest, *scheduler, *options.randomTransformSeed));
    } else {
      result.append(scheduler->schedule(nest));
    }
  }
  return result;
}

KernelStep makeStep(Device device, const ScheduledCluster::Variants& variants, bool isRelaxed,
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

ClusterKernels makeKernels(const KernelCluster& cluster, const ScheduleOptions& options,
                           Assumptions& assume) {
  const bool isRelaxed = options.relaxed && !needsExactTerms(cluster);
  ScheduledCluster scheduled =
      scheduleCluster(isRelaxed ? skipRoundingOfIntermediates(cluster) : cluster, options, assume);
  ClusterKernels kernels{.scratch = std::move(scheduled.scratch)};
  for (const ScheduledCluster::Variants& variants : scheduled.kernels) {
    kernels.steps.push_back(
        makeStep(cluster.device, variants, isRelaxed, options.targetOf, assume));
  }
  return kernels;
}

void addKernels(const KernelCluster& cluster, ClusterKernels kernels, ScheduleBuilder& builder) {
  for (const Stage* stage : cluster.stored) {
    if (!stage->isCheck) {
      builder.addBuffer(stage->buffer, product(stage->sizes), cluster.device);
    }
  }
  for (const Scratch& scratch : kernels.scratch) {
    builder.addBuffer(scratch.buffer, scratch.elements, cluster.device);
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
    take("epilogues", fuseEpilogues(std::move(stages), outputs, options.relaxed));
    take("operands", readOperandsInPlace(std::move(stages), outputs, assume));
  }
  std::vector<KernelCluster> clusters =
      clusterAroundWrites(stages, outputs, options.targetOf, assume);

  ScheduleBuilder builder(outputs, reuseInPlace(clusters, outputs));
  const auto scheduleOne = [&options](const KernelCluster& cluster, Assumptions& known) {
    return makeKernels(cluster, options, known);
  };
  SharedKernels shared(clusters, options.misalignments, scheduleOne, assume);
  for (const KernelCluster& cluster : clusters) {
    if (const Stage& stage = *cluster.stored.front();
        stage.call && stage.call->externOp.library != Library::Generated) {
      const bool isAten = stage.call->externOp.allocatesResult();
      builder.addBuffer(stage.buffer, product(stage.sizes), stage.device, isAten);
      builder.addStep(CallStep{stage.device, *stage.call});
    } else {
      addKernels(cluster, shared.kernelsFor(cluster), builder);
    }
    builder.explainNewSteps(cluster);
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
