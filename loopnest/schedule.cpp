#include "loopnest/schedule.h"

#include <algorithm>
#include <memory>
#include <unordered_map>

#include "loopnest/in_place.h"
#include "loopnest/input_writes.h"
#include "loopnest/library/passes.h"
#include "loopnest/schedulers/cpu_depthwise.h"
#include "loopnest/schedulers/cpu_reduction_scheduler.h"
#include "loopnest/schedulers/cpu_scatter.h"
#include "loopnest/schedulers/cpu_scheduler.h"
#include "loopnest/schedulers/gpu_reduction_scheduler.h"
#include "loopnest/schedulers/gpu_scheduler.h"
#include "loopnest/schedulers/random_scheduler.h"
#include "loopnest/schedulers/sweeps.h"
#include "tensorexpr/builders.h"
#include "tensorexpr/stmt_traversal.h"
#include "tensorexpr/verifier.h"

namespace fusewire {
namespace {

/// float32(half(x))  ->  x, for a float32 `x`.
KernelGroup skipRoundingOfIntermediates(KernelGroup group) {
  Rewriter rewriter([](const Expr& node) {
    const auto isCastOf = [](const Expr& e, auto accepts) {
      return e.op() == Op::Cast && accepts(e.operand(0).dtype());
    };
    const auto isFloat32 = [](DType dtype) { return dtype == DType::Float32; };
    const bool isRoundTrip = isFloat32(node.dtype()) && isCastOf(node, isReducedFloat) &&
                             isCastOf(node.operand(0), isFloat32);
    return isRoundTrip ? node.operand(0).operand(0) : node;
  });
  for (Stmt& nest : group.nests) {
    nest = rewriteExprs(nest, rewriter);
  }
  for (ReductionNest& nest : group.reductions) {
    nest.rewrite(rewriter);
  }
  return group;
}

/// An extreme is compared with the terms that it came from, perhaps in another pass or kernel, so
/// those must have the same bits wherever they are computed.
bool needsExactTerms(const KernelGroup& group) {
  const auto findsExtreme = [](const Fold& fold) {
    const Reducer combiner = combinerOf(fold.reduction.reducer);
    return combiner == Reducer::Max || combiner == Reducer::Min || combiner == Reducer::Sorted;
  };
  return std::ranges::any_of(group.reductions, [&](const ReductionNest& nest) {
    return std::ranges::any_of(nest.folds, findsExtreme);
  });
}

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

/// Applies `visit` to the name of each buffer that `step` uses.
void forEachBuffer(Step& step, const std::function<void(std::string&)>& visit) {
  if (auto* kernel = std::get_if<KernelStep>(&step)) {
    for (KernelStep::Variant& variant : kernel->variants) {
      std::ranges::for_each(variant.call.buffers, visit);
    }
    return;
  }
  LibraryCall& call = std::get<CallStep>(step).call;
  visit(call.result.buffer.name);
  for (StridedView& operand : call.operands) {
    visit(operand.buffer.name);
  }
}

/// Collects the steps of a schedule, and the temporaries with the steps that use them.
class ScheduleBuilder {
 public:
  ScheduleBuilder(const BufferNames& outputs, Homes homes)
      : outputs_(&outputs), homes_(std::move(homes)) {}

  /// Declares a buffer that the next step fills.
  void addBuffer(Buffer buffer, const Expr& elements, Device device, bool isMadeByAten = false) {
    moveHome(buffer.name);
    if (!outputs_->contains(buffer.name) && !positions_.contains(buffer.name)) {
      positions_[buffer.name] = temporaries_.size();
      temporaries_.push_back({buffer, elements, device, steps_.size(), steps_.size()});
      isMadeByAten_.push_back(isMadeByAten);
    }
  }

  void addStep(Step step) {
    forEachBuffer(step, [&](std::string& name) {
      moveHome(name);
      if (const auto found = positions_.find(name); found != positions_.end()) {
        temporaries_[found->second].lastStep = steps_.size();
      }
    });
    steps_.push_back(std::move(step));
  }

  /// Says that the steps since the last call do the work of `group`.
  void explainNewSteps(const KernelGroup& group) {
    if (purposes_.size() == steps_.size()) {
      return;
    }
    StepPurpose purpose{.computed = group.computed};
    for (const Stage* stage : group.stored) {
      purpose.stored.push_back(stage->buffer.name);
    }
    purposes_.resize(steps_.size(), purpose);
    purposes_.back().splits = group.splits;
  }

  Schedule finish(const Assumptions& assume) && {
    Schedule result{.steps = std::move(steps_), .purposes = std::move(purposes_)};
    std::vector<Temporary> pooled;
    for (size_t position = 0; position < temporaries_.size(); ++position) {
      (isMadeByAten_[position] ? result.madeByAten : pooled).push_back(temporaries_[position]);
    }
    result.workspaces = planWorkspaces(pooled, assume);
    return result;
  }

 private:
  void moveHome(std::string& name) const {
    if (const auto home = homes_.find(name); home != homes_.end()) {
      name = home->second;
    }
  }

  const BufferNames* outputs_;
  Homes homes_;
  std::vector<Step> steps_;
  std::vector<StepPurpose> purposes_;
  std::vector<Temporary> temporaries_;
  std::vector<bool> isMadeByAten_;
  std::unordered_map<std::string, size_t> positions_;
};

void addKernels(const KernelGroup& group, ScheduleOptions options, Assumptions& assume,
                ScheduleBuilder& builder) {
  options.relaxed = options.relaxed && !needsExactTerms(group);
  const ScheduledGroup scheduled =
      scheduleGroup(options.relaxed ? skipRoundingOfIntermediates(group) : group, options, assume);
  for (const Stage* stage : group.stored) {
    if (!stage->isCheck) {
      builder.addBuffer(stage->buffer, product(stage->sizes), group.device);
    }
  }
  for (const Scratch& scratch : scheduled.scratch) {
    builder.addBuffer(scratch.buffer, scratch.elements, group.device);
  }
  for (const ScheduledGroup::Variants& variants : scheduled.kernels) {
    builder.addStep(makeStep(group.device, variants, options, assume));
  }
}

}  // namespace

Schedule schedule(std::vector<Stage> stages, const std::unordered_set<std::string>& outputs,
                  const ScheduleOptions& options, Assumptions& assume) {
  if (std::ranges::any_of(stages, [](const Stage& stage) { return stage.call.has_value(); })) {
    stages = generateDepthwise(std::move(stages), options.targetOf);
    stages = followLayouts(std::move(stages), outputs, assume);
    stages = foldEpilogues(std::move(stages), outputs, options.relaxed);
    stages = readOperandsInPlace(std::move(stages), outputs, assume);
  }
  std::vector<KernelGroup> groups = groupAroundWrites(stages, outputs, options.targetOf, assume);

  ScheduleBuilder builder(outputs, reuseInPlace(groups, outputs));
  for (const KernelGroup& group : groups) {
    if (const Stage& stage = *group.stored.front();
        stage.call && stage.call->routine.library != Library::Generated) {
      const bool isAten = stage.call->routine.allocatesResult();
      builder.addBuffer(stage.buffer, product(stage.sizes), stage.device, isAten);
      builder.addStep(CallStep{stage.device, *stage.call});
    } else {
      addKernels(group, options, assume, builder);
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
