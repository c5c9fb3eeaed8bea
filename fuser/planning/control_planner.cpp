#include "fuser/planning/control_planner.h"

#include <algorithm>
#include <utility>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/traversal.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

class ControlPlanner {
 public:
  ControlPlanner(const Controls& controls, std::function<MemoryId(const std::string&)> memoryOf,
                 Exprs& hostValues, Plan& plan)
      : memoryOf_(std::move(memoryOf)),
        hostValues_(&hostValues),
        plan_(&plan),
        waiting_(controls.size()) {
    for (const Control& control : controls) {
      const HostSlot symbols = addSymbolsOf(control);
      const auto planned = [&](const auto& kind) -> decltype(PlannedControl::kind) {
        return this->plan(kind, symbols);
      };
      plan.controls.push_back({control.position, std::visit(planned, control.kind)});
    }
    for (const LoopSpan& loop : loopsOf(controls)) {
      describeBody(loop);
    }
  }

  Exprs takeLateConditions(const Exprs& conditions) {
    Exprs early;
    for (const Expr& condition : conditions) {
      if (!isLate(condition)) {
        early.push_back(condition);
      } else if (const std::optional<size_t> control = lastControlOf({condition})) {
        waiting_[*control].conditions.push_back(condition);
        plan_->speculates = true;
      }
    }
    return early;
  }

  /// Each goes to the last control before the first step that writes it. No step writes an empty
  /// one, which goes to the control that completes its layout.
  void placeLateAllocations() {
    for (size_t index = 0; index < plan_->controls.size(); ++index) {
      PlannedControl& control = plan_->controls[index];
      const bool isLast = index + 1 == plan_->controls.size();
      const size_t end = isLast ? plan_->steps.size() : plan_->controls[index + 1].position;
      for (size_t position = control.position; position < end; ++position) {
        std::ranges::copy_if(plan_->steps[position].writes,
                             std::back_inserter(control.lateAllocations),
                             [this](MemoryId memory) { return markIfLate(memory); });
      }
    }
    for (size_t position = 0; position < plan_->allocations.size(); ++position) {
      const MemoryId memory = plan_->inputTensorCount + position;
      if (markIfLate(memory)) {
        const size_t control = lastControlOf(layoutOf(plan_->allocations[position])).value();
        plan_->controls[control].lateAllocations.push_back(memory);
      }
    }
  }

  void takeLateValues() {
    for (HostSlot slot = 0; slot < hostValues_->size(); ++slot) {
      Expr& value = (*hostValues_)[slot];
      if (isLate(value)) {
        const size_t control = lastControlOf({value}).value();
        waiting_[control].values.push_back(std::exchange(value, indexConstant(0)));
        plan_->controls[control].update.outputs.push_back(slot);
      }
    }
    for (size_t control = 0; control < waiting_.size(); ++control) {
      makeProgram(waiting_[control], plan_->controls[control].update);
    }
  }

 private:
  struct Waiting {
    Exprs conditions;
    Exprs values;
  };

  struct LateSymbol {
    size_t control = 0;
    HostSlot slot = 0;
  };

  HostSlot onHost(const Expr& value) {
    hostValues_->push_back(value);
    return hostValues_->size() - 1;
  }

  HostSlot addSymbolsOf(const Control& control) {
    const HostSlot first = hostValues_->size();
    for (const Expr& symbol : symbolsOf(control)) {
      symbols_.emplace(symbol->name, LateSymbol{plan_->controls.size(), onHost(indexConstant(0))});
    }
    return first;
  }

  PlannedRead plan(const ValueRead& read, HostSlot symbols) const {
    const MemoryId memory = memoryOf_(read.stage.name);
    return {deviceOf(memory), memory, read.stage.dtype, symbols};
  }

  PlannedLoopStart plan(const LoopStart& start, HostSlot symbols) {
    PlannedLoopStart planned{.count = start.numbers.size(), .symbols = symbols};
    planned.initial = hostValues_->size();
    for (const CarriedNumber& number : start.numbers) {
      onHost(number.initial);
    }
    planned.next = hostValues_->size();
    for (const CarriedNumber& number : start.numbers) {
      onHost(number.next);
    }
    return planned;
  }

  PlannedLoopEnd plan(const LoopEnd& end, HostSlot /*symbols*/) {
    PlannedLoopEnd planned{.goesOn = onHost(end.goesOn)};
    for (const CarriedTensor& tensor : end.tensors) {
      const MemoryId current = memoryOf_(tensor.current);
      planned.tensors.push_back(
          {deviceOf(current), current, memoryOf_(tensor.next), onHost(tensor.bytes)});
    }
    for (const StackedTensor& stack : end.stacks) {
      const MemoryId part = memoryOf_(stack.part);
      planned.stacks.push_back({deviceOf(part), part, memoryOf_(stack.whole.name),
                                onHost(stack.byteOffset), onHost(stack.bytes)});
    }
    return planned;
  }

  static PlannedCollect plan(const Collect& collect, HostSlot /*symbols*/) {
    return {collect.item};
  }

  PlannedHostCallTurn plan(const HostCall& /*call*/, HostSlot /*symbols*/) {
    return {hostCalls_++};
  }

  /// Of an allocation or a temporary.
  Device deviceOf(MemoryId memory) const {
    size_t position = memory - plan_->inputTensorCount;
    if (position < plan_->allocations.size()) {
      return plan_->allocations[position].device;
    }
    position -= plan_->allocations.size() + plan_->writes.size();
    auto workspace = plan_->workspaces.begin();
    for (; position >= workspace->byteOffsets.size(); ++workspace) {
      position -= workspace->byteOffsets.size();
    }
    return workspace->device;
  }

  void describeBody(const LoopSpan& loop) {
    auto& start = std::get<PlannedLoopStart>(plan_->controls[loop.start].kind);
    auto& end = std::get<PlannedLoopEnd>(plan_->controls[loop.end].kind);
    start.end = loop.end;
    for (size_t inner = loop.start; inner < loop.end; ++inner) {
      if (const auto* collect = std::get_if<PlannedCollect>(&plan_->controls[inner].kind)) {
        end.items.push_back(collect->item);
      }
    }
    const size_t last = plan_->controls[loop.end].position;
    for (size_t position = plan_->controls[loop.start].position; position < last; ++position) {
      const PlannedStep& step = plan_->steps[position];
      start.hasOnlyCpuKernels = start.hasOnlyCpuKernels && step.isCpuKernel();
      std::ranges::copy_if(step.writes, std::back_inserter(end.renewed), [&](MemoryId memory) {
        return isCollected(memory) && std::ranges::count(end.renewed, memory) == 0;
      });
    }
  }

  /// Whether it is an allocation whose layout comes late, and was not yet marked as one.
  bool markIfLate(MemoryId memory) {
    const size_t position = memory - plan_->inputTensorCount;
    if (memory < plan_->inputTensorCount || position >= plan_->allocations.size()) {
      return false;
    }
    PlannedAllocation& allocation = plan_->allocations[position];
    return !allocation.isMadeByAten && std::ranges::any_of(layoutOf(allocation), isLate) &&
           !std::exchange(allocation.isLate, true);
  }

  /// Its sizes and its strides.
  Exprs layoutOf(const PlannedAllocation& allocation) const {
    Exprs values;
    for (size_t dim = 0; dim < allocation.layout.rank; ++dim) {
      values.push_back((*hostValues_)[allocation.layout.sizes + dim]);
      values.push_back((*hostValues_)[allocation.layout.strides + dim]);
    }
    return values;
  }

  bool isCollected(MemoryId memory) const {
    return std::ranges::any_of(plan_->items, [&](const PlannedItem& item) {
      const auto& [kind, index] = std::pair(item.value.kind, item.value.index);
      return (kind == PlannedResult::Kind::Tensor && index == memory) ||
             (kind == PlannedResult::Kind::View && plan_->views[index].base == memory);
    });
  }

  /// Nothing if it has a symbol of a loop that was refused.
  std::optional<size_t> lastControlOf(const Exprs& values) const {
    size_t last = 0;
    for (const Expr& node : postOrder(values)) {
      if (isLateSymbol(node)) {
        const auto known = symbols_.find(node->name);
        if (known == symbols_.end()) {
          return std::nullopt;
        }
        last = std::max(last, known->second.control);
      }
    }
    return last;
  }

  void makeProgram(const Waiting& waiting, HostUpdate& update) {
    Exprs roots = waiting.conditions;
    roots.insert(roots.end(), waiting.values.begin(), waiting.values.end());
    Exprs inputs = postOrder(roots);
    std::erase_if(inputs, [](const Expr& node) { return node.op() != Op::Symbol; });
    for (const Expr& input : inputs) {
      update.inputs.push_back(isLateSymbol(input) ? symbols_.at(input->name).slot : onHost(input));
    }
    update.program = HostProgram(inputs, waiting.conditions, waiting.values);
  }

  std::function<MemoryId(const std::string&)> memoryOf_;
  Exprs* hostValues_;
  Plan* plan_;
  std::vector<Waiting> waiting_;  ///< By control.
  std::unordered_map<std::string, LateSymbol> symbols_;
  size_t hostCalls_ = 0;
};

/// The parts of inputs are found before any step runs.
void requireEarlyWrites(const Exprs& hostValues, const Plan& plan) {
  for (const PlannedWrite& write : plan.writes) {
    if (isLate(hostValues[write.byteOffset]) || isLate(hostValues[write.bytes])) {
      throw GraphBreak("what it writes would change while the plan runs");
    }
  }
}

}  // namespace

Exprs planControls(const Controls& controls, const Exprs& conditions,
                   const std::function<MemoryId(const std::string&)>& memoryOf, Exprs& hostValues,
                   Plan& plan) {
  ControlPlanner planner(controls, memoryOf, hostValues, plan);
  Exprs early = planner.takeLateConditions(conditions);
  if (!controls.empty()) {
    requireEarlyWrites(hostValues, plan);
    planner.placeLateAllocations();
    planner.takeLateValues();
  }
  return early;
}

}  // namespace fusewire
