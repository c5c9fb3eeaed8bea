#pragma once

#include <c10/util/ArrayRef.h>

#include <vector>

#include "fuser/planning/plan.h"

namespace fusewire {

/// What a plan's host program gives for one call. It keeps its memory from call to call.
class HostValues {
 public:
  /// Returns false unless the plan's assumptions hold for `call`.
  bool compute(const Plan& plan, const InputMetadata& call) { return plan.serves(call, values_); }

  const Scalar& operator[](HostSlot slot) const { return values_[slot]; }
  /// The start of a list, which may be empty.
  const Scalar* from(HostSlot first) const { return values_.data() + first; }

  int64_t integer(HostSlot slot) const { return values_[slot].bits; }
  c10::IntArrayRef integers(HostSlot first, size_t count) const {
    static_assert(sizeof(Scalar) == sizeof(int64_t));
    return {reinterpret_cast<const int64_t*>(from(first)), count};
  }

  c10::IntArrayRef sizes(const PlannedLayout& layout) const {
    return integers(layout.sizes, layout.rank);
  }
  c10::IntArrayRef strides(const PlannedLayout& layout) const {
    return integers(layout.strides, layout.rank);
  }

 private:
  std::vector<Scalar> values_;
};

}  // namespace fusewire
