#include "loopnest/schedule_builder.h"

#include <algorithm>

namespace fusewire {
namespace {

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

}  // namespace

void ScheduleBuilder::addBuffer(Buffer buffer, const Expr& elements, Device device,
                                bool isMadeByAten) {
  moveHome(buffer.name);
  if (!outputs_->contains(buffer.name) && !positions_.contains(buffer.name)) {
    positions_[buffer.name] = temporaries_.size();
    temporaries_.push_back({buffer, elements, device, steps_.size(), steps_.size()});
    isMadeByAten_.push_back(isMadeByAten);
  }
}

void ScheduleBuilder::addStep(Step step) {
  forEachBuffer(step, [&](std::string& name) {
    moveHome(name);
    keepUntilHere(name);
  });
  steps_.push_back(std::move(step));
}

void ScheduleBuilder::addNextControl() {
  Control& control = controls_[nextControl_++];
  control.position = steps_.size();
  for (const std::string& name : stagesOf(control)) {
    keepUntilHere(name);
  }
  if (const auto* end = control.as<LoopEnd>()) {
    for (const StackedTensor& stack : end->stacks) {
      addBuffer(stack.whole, stack.elements, findTemporary(stack.part)->device);
    }
  }
}

void ScheduleBuilder::explainNewSteps(const ClusterGroup& group) {
  if (purposes_.size() == steps_.size()) {
    return;
  }
  StepPurpose purpose;
  if (group.prologue != nullptr) {
    purpose.computed = group.prologue->computed;
  }
  for (const KernelCluster* cluster : group.clusters) {
    std::ranges::copy(cluster->computed, std::back_inserter(purpose.computed));
    for (const Stage* stage : cluster->stored) {
      purpose.stored.push_back(stage->buffer.name);
    }
  }
  purposes_.resize(steps_.size(), purpose);
  for (const KernelCluster* cluster : group.clusters) {
    std::ranges::copy(cluster->materializations,
                      std::back_inserter(purposes_.back().materializations));
  }
}

Schedule ScheduleBuilder::finish(const Assumptions& assume) && {
  for (const LoopSpan& loop : loopsOf(controls_)) {
    keepThroughout(loop);
  }
  Schedule result{.keptCopies = std::move(keptCopies_),
                  .steps = std::move(steps_),
                  .controls = std::move(controls_),
                  .purposes = std::move(purposes_)};
  std::vector<Temporary> pooled;
  for (size_t position = 0; position < temporaries_.size(); ++position) {
    const Temporary& temporary = temporaries_[position];
    const bool isSeparate = isMadeByAten_[position] || isLate(temporary.elements);
    (isSeparate ? result.separate : pooled).push_back(temporary);
  }
  result.workspaces = planWorkspaces(pooled, assume);
  return result;
}

Temporary* ScheduleBuilder::findTemporary(const std::string& name) {
  const auto found = positions_.find(name);
  return found == positions_.end() ? nullptr : &temporaries_[found->second];
}

/// Up to the step that comes next, and so also for a control before that.
void ScheduleBuilder::keepUntilHere(const std::string& name) {
  if (Temporary* temporary = findTemporary(name)) {
    temporary->lastStep = steps_.size();
  }
}

/// Keeps what later turns need. The two buffers of a carried tensor exchange their memory, and so
/// have one lifetime.
void ScheduleBuilder::keepThroughout(const LoopSpan& loop) {
  const size_t first = controls_[loop.start].position;
  const size_t end = controls_[loop.end].position;
  const LoopEnd& carried = *controls_[loop.end].as<LoopEnd>();
  for (const StackedTensor& stack : carried.stacks) {
    if (Temporary* whole = findTemporary(stack.whole.name)) {
      whole->firstStep = std::min(whole->firstStep, first);
    }
  }
  for (Temporary& temporary : temporaries_) {
    if (temporary.firstStep < first && temporary.lastStep >= first) {
      temporary.lastStep = std::max(temporary.lastStep, end);
    }
  }
  for (const CarriedTensor& tensor : carried.tensors) {
    Temporary& current = *findTemporary(tensor.current);
    Temporary& next = *findTemporary(tensor.next);
    next.firstStep = current.firstStep;
    next.lastStep = current.lastStep = std::max(current.lastStep, next.lastStep);
  }
}

void ScheduleBuilder::moveHome(std::string& name) const {
  if (const auto home = homes_.find(name); home != homes_.end()) {
    name = home->second;
  }
}

}  // namespace fusewire
