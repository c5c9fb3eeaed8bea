#include "loopnest/schedule.h"

#include "loopnest/finalize/narrow_indices.h"
#include "loopnest/finalize/relaxed_numerics.h"
#include "loopnest/finalize/shared_kernels.h"
#include "loopnest/fusion/input_writes.h"
#include "loopnest/graph/passes.h"
#include "loopnest/memory/in_place.h"
#include "loopnest/schedule_builder.h"
#include "loopnest/schedulers/registry.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/verifier.h"

namespace fusewire {
namespace {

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
    if (!stage->is<Assertion>()) {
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

void addLibraryCall(const Anchor& anchor, ScheduleBuilder& builder) {
  const Stage& stored = anchor.stored();
  LibraryCall call = toLibraryCall(anchor).value();
  builder.addBuffer(stored.buffer, product(stored.sizes), stored.device,
                    call.externOp.allocatesResult());
  builder.addStep(CallStep{stored.device, std::move(call)});
}

}  // namespace

Schedule schedule(std::vector<Stage> stages, const BufferNames& outputs,
                  const ScheduleOptions& options, Assumptions& assume) {
  stages = selectImplementations(std::move(stages), options, assume);
  options.afterPass("implementations", stages);
  stages = followLayouts(std::move(stages), outputs, options, assume);
  options.afterPass("layouts", stages);
  std::vector<KernelCluster> clusters =
      clusterAroundWrites(stages, outputs, options.targetOf, assume);

  ScheduleBuilder builder(outputs, reuseInPlace(clusters, outputs));
  const auto scheduleOne = [&options](const KernelCluster& cluster, Assumptions& known) {
    return makeKernels(cluster, options, known);
  };
  SharedKernels shared(clusters, options.misalignments, scheduleOne, assume);
  for (const KernelCluster& cluster : clusters) {
    if (cluster.anchor && cluster.anchor->stage->is<Extern>()) {
      addLibraryCall(*cluster.anchor, builder);
    } else {
      addKernels(cluster, shared.kernelsFor(cluster), builder);
    }
    builder.explainNewSteps(cluster);
  }
  Schedule result = std::move(builder).finish(assume);
  result.stages = std::move(stages);
  return result;
}

}  // namespace fusewire
