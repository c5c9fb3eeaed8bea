#include "loopnest/schedulers/common/scheduled_cluster.h"

namespace fusewire {

void ScheduledCluster::append(const ScheduledCluster& later, const Expr& condition) {
  for (Variants variants : later.kernels) {
    for (Variant& variant : variants) {
      variant.condition = condition & variant.condition;
    }
    kernels.push_back(std::move(variants));
  }
  for (const auto& [buffer, elements] : later.scratch) {
    scratch.push_back({buffer, select(condition, elements, 0)});
  }
}

}  // namespace fusewire
