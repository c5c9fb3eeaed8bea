#include "loopnest/schedule.h"

#include <algorithm>
#include <memory>
#include <unordered_map>

#include "loopnest/grouping.h"
#include "loopnest/schedulers/cpu_reduction_scheduler.h"
#include "loopnest/schedulers/cpu_scheduler.h"
#include "loopnest/schedulers/gpu_reduction_scheduler.h"
#include "loopnest/schedulers/gpu_scheduler.h"
#include "loopnest/schedulers/random_scheduler.h"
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
    return combiner == Reducer::Max || combiner == Reducer::Min;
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
  const std::string& name = group.stored.front()->buffer.name;
  ScheduledGroup result;
  if (!group.nests.empty()) {
    result = scheduleNests(group.nests, target, name + "_s", options, assume);
  }
  const auto scheduler = makeReductionScheduler(target, name + "_r", options, assume);
  for (const ReductionNest& nest : group.reductions) {
    result.append(options.randomTransformSeed
                      ? factorRandomly(nest, *scheduler, *options.randomTransformSeed)
                      : scheduler->schedule(nest));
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
    ScheduleOptions own = options;
    own.relaxed = options.relaxed && !needsExactTerms(group);
    const ScheduledGroup scheduled =
        scheduleGroup(own.relaxed ? skipRoundingOfIntermediates(group) : group, own, assume);
    result.splits.insert(result.splits.end(), group.splits.begin(), group.splits.end());

    for (const Stage* stage : group.stored) {
      if (!stage->isCheck && !outputs.contains(stage->buffer.name)) {
        temporaries.add(stage->buffer, product(stage->sizes), group.device, result.steps.size());
      }
    }
    for (const Scratch& scratch : scheduled.scratch) {
      temporaries.add(scratch.buffer, scratch.elements, group.device, result.steps.size());
    }
    for (const ScheduledGroup::Variants& variants : scheduled.kernels) {
      result.steps.push_back(makeStep(group.device, variants, own, assume));
      temporaries.noteUses(result.steps.back(), result.steps.size() - 1);
    }
  }
  result.workspaces = planWorkspaces(temporaries.all());
  return result;
}

}  // namespace fusewire
