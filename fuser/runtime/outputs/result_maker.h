#pragma once

#include <ATen/core/ivalue.h>

#include <span>
#include <vector>

#include "fuser/runtime/executors/host_values.h"
#include "fuser/runtime/memory/plan_memory.h"

namespace fusewire {

/// By `PlannedItem::collection`.
using Collections = std::vector<std::vector<c10::IValue>>;

/// Makes the tensors, views, numbers and lists that a plan gives, once its steps have run. It keeps
/// its memory from call to call.
class ResultMaker {
 public:
  /// One for each of `plan.results` and then for each slot of its derivative, to be moved from. It
  /// must have been cleared.
  std::span<c10::IValue> make(const Plan& plan, const Program& program, const HostValues& host,
                              const PlanMemory& memory);

  /// Adds `item`, as it is now, to its collection.
  void collect(const PlannedItem& item, const Plan& plan, const HostValues& host,
               const PlanMemory& memory);
  /// A number, a device or a tensor, as it is now. This keeps no reference to it.
  c10::IValue makeOnce(const PlannedResult& result, const Plan& plan, const HostValues& host,
                       const PlanMemory& memory);
  /// Has `result` be another object the next time that it is made.
  void forget(const PlannedResult& result);
  Collections& collections() { return collections_; }

  /// Lets go of all values.
  void clear();

 private:
  /// Makes it, unless that has been done.
  void provideView(size_t view, const Plan& plan, const HostValues& host, const PlanMemory& memory);
  /// Of a result that is neither a list nor `None`.
  c10::IValue makeValue(const PlannedResult& result, const Plan& plan, const HostValues& host,
                        const PlanMemory& memory);

  std::vector<at::Tensor> views_;
  std::vector<c10::IValue> results_;
  Collections collections_;
};

}  // namespace fusewire
