#include "loopnest/schedule.h"

#include <algorithm>

#include "loopnest/analysis/nest.h"
#include "loopnest/finalize/early_loads.h"
#include "loopnest/finalize/merge_launches.h"
#include "loopnest/finalize/narrow_indices.h"
#include "loopnest/finalize/relaxed_numerics.h"
#include "loopnest/finalize/repeated_anchors.h"
#include "loopnest/finalize/shared_kernels.h"
#include "loopnest/finalize/streaming.h"
#include "loopnest/fusion/chains.h"
#include "loopnest/fusion/input_writes.h"
#include "loopnest/graph/parts.h"
#include "loopnest/graph/passes.h"
#include "loopnest/memory/in_place.h"
#include "loopnest/schedule_builder.h"
#include "loopnest/schedulers/registry.h"
#include "tensorexpr/analysis/simplify_index.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/verifier.h"

namespace fusewire {
namespace {

/// A kernel that starts early cannot read through the read-only cache, which only a short one can
/// afford.
bool startsEarly(const Stmt& body, const Target& target, const Assumptions& assume) {
  constexpr int64_t kMaxBlocksPerMultiprocessor = 16;
  if (!target.startsKernelsEarly) {
    return false;
  }
  const For& blocks = *body.as<For>();
  return assume.estimate(blocks.extent) <= kMaxBlocksPerMultiprocessor * target.multiprocessors ||
         !phasesOf(blocks).prefetches.empty() || hasAwait(body);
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
    call.kernel.startsEarly = startsEarly(body, targetOf(device), assume);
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

int64_t estimatePoints(const KernelCluster& cluster, const Assumptions& assume) {
  int64_t points = 0;
  for (const Stmt& nest : cluster.nests) {
    points += assume.estimate(iterationsOf(Nest::of(nest).loops));
  }
  for (const ReductionNest& nest : cluster.reductionNests) {
    points += assume.estimate(iterationsOf(nest.rows) * iterationsOf(nest.columns));
  }
  return points;
}

/// Contractions and attention prefetch in their own ways, and a scatter has no streams.
void addStreaming(ClusterGroup& group, const ScheduleOptions& options, const Assumptions& assume) {
  const KernelCluster& cluster = *group.clusters.front();
  const Target target = options.targetOf(cluster.device);
  // Fewer points are not worth measuring.
  constexpr int64_t kMinPoints = 1 << 18;
  if (target.isGpu || cluster.anchor || cluster.scatters ||
      estimatePoints(cluster, assume) < kMinPoints) {
    return;
  }
  for (KernelStep& step : group.kernels.steps) {
    for (KernelStep::Variant& variant : step.variants) {
      streamIfLarge(variant.call, target, options.threads, assume);
    }
  }
}

void addKernels(ClusterGroup& group, ScheduleBuilder& builder) {
  const Device device = group.clusters.front()->device;
  for (const KernelCluster* cluster : group.clusters) {
    for (const Stage* stage : cluster->stored) {
      if (!stage->is<Assertion>()) {
        builder.addBuffer(stage->buffer, product(stage->sizes), device);
      }
    }
  }
  for (const Scratch& scratch : group.kernels.scratch) {
    builder.addBuffer(scratch.buffer, scratch.elements, device);
  }
  for (KernelStep& step : group.kernels.steps) {
    builder.addStep(std::move(step));
  }
}

/// Nothing unless `group` only packs private weights.
std::optional<KeptCopy> asKeptCopy(const ClusterGroup& group, const BufferNames& privateWeights) {
  const std::optional<Anchor>& anchor = group.clusters.front()->anchor;
  if (!anchor || !anchor->stage->is<PanelPacking>()) {
    return std::nullopt;
  }
  const std::vector<std::string> read = anchor->buffersRead();
  const KernelCall& call = group.kernels.steps.front().variants.front().call;
  if (read.size() != 1 || !privateWeights.contains(read.front()) || !call.scalars.empty()) {
    return std::nullopt;
  }
  return KeptCopy{read.front(), anchor->stage->buffer, product(anchor->stage->sizes), call};
}

bool isLibraryCall(const KernelCluster& cluster) {
  return cluster.anchor && cluster.anchor->stage->is<Extern>();
}

void addLibraryCall(const Anchor& anchor, ScheduleBuilder& builder) {
  const Stage& stored = anchor.stored();
  LibraryCall call = toLibraryCall(anchor).value();
  builder.addBuffer(stored.buffer, product(stored.sizes), stored.device,
                    call.externOp.allocatesResult());
  builder.addStep(CallStep{stored.device, std::move(call)});
}

void selectImplementationsIn(std::vector<Part>& parts, const Controls& controls,
                             ScheduleOptions options, Assumptions& assume) {
  // A copy of those lasts for all turns, as one of private weights does for all calls.
  const BufferNames steady = findSteadyWeights(parts, controls, assume);
  const BufferNames privateWeights = options.privateWeights;
  const std::vector<LoopSpan> loops = loopsOf(controls);
  for (size_t index = 0; index < parts.size(); ++index) {
    const auto holdsIt = [&](const LoopSpan& loop) {
      return loop.start < index && index <= loop.end;
    };
    options.privateWeights = privateWeights;
    if (std::ranges::any_of(loops, holdsIt)) {
      options.privateWeights.insert(steady.begin(), steady.end());
    }
    parts[index].stages = selectImplementations(std::move(parts[index].stages), options, assume);
    options.afterPass("implementations", parts[index].stages);
  }
}

/// Returns the stages after all passes.
Stages schedulePart(Stages stages, const BufferNames& outputs, const ScheduleOptions& options,
                    Assumptions& assume, ScheduleBuilder& builder) {
  stages = followLayouts(std::move(stages), outputs, options, assume);
  stages = shareEqualStages(std::move(stages), outputs, options, assume);
  stages = hoistWeights(std::move(stages), options, assume);
  stages = mergeReservations(std::move(stages));
  stages = hoistDraws(std::move(stages), options, assume);
  options.afterPass("layouts", stages);
  std::vector<KernelCluster> clusters =
      clusterAroundWrites(stages, outputs, options.targetOf, assume);
  clusters = joinChains(std::move(clusters), outputs, options, assume);

  const Homes homes = reuseInPlace(clusters, outputs);
  const auto scheduleOne = [&options](const KernelCluster& cluster, Assumptions& known) {
    return makeKernels(cluster, options, known);
  };
  SharedKernels shared(clusters, options.misalignments, scheduleOne, assume);
  RepeatedAnchors repeated(options.misalignments, scheduleOne, assume);
  std::vector<ClusterGroup> groups;
  for (const KernelCluster& cluster : clusters) {
    ClusterGroup& group = groups.emplace_back(ClusterGroup{{&cluster}});
    if (!isLibraryCall(cluster)) {
      group.kernels = cluster.anchor && !cluster.chain ? repeated.kernelsFor(cluster)
                                                       : shared.kernelsFor(cluster);
      addStreaming(group, options, assume);
    }
  }
  groups = mergeLaunches(std::move(groups), outputs, homes, options.targetOf, assume);
  delayLoadsOfComputedWeights(groups, stages);

  builder.addHomes(homes);
  for (ClusterGroup& group : groups) {
    if (std::optional<KeptCopy> copy = asKeptCopy(group, options.privateWeights)) {
      builder.addKeptCopy(std::move(*copy));
    } else if (isLibraryCall(*group.clusters.front())) {
      addLibraryCall(*group.clusters.front()->anchor, builder);
    } else {
      addKernels(group, builder);
    }
    builder.explainNewSteps(group);
  }
  return stages;
}

}  // namespace

Schedule schedule(std::vector<Stage> stages, const BufferNames& outputs,
                  const ScheduleOptions& options, Assumptions& assume, const Controls& controls) {
  const IndexMemo memo;
  std::vector<Part> parts = divideIntoParts(std::move(stages), controls);
  selectImplementationsIn(parts, controls, options, assume);
  hoistInvariants(parts, controls, outputs);
  connectParts(parts, controls, outputs);
  ScheduleBuilder builder(outputs, controls);
  Stages scheduled;
  for (size_t index = 0; index < parts.size(); ++index) {
    if (index > 0) {
      builder.addNextControl();
    }
    Part& part = parts[index];
    std::ranges::move(schedulePart(std::move(part.stages), part.outputs, options, assume, builder),
                      std::back_inserter(scheduled));
  }
  Schedule result = std::move(builder).finish(assume);
  result.stages = std::move(scheduled);
  return result;
}

}  // namespace fusewire
