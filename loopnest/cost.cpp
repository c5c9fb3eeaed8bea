#include "loopnest/cost.h"

namespace fusewire {

int64_t costOf(std::span<const Expr> nodes) {
  int64_t total = 0;
  for (const Expr& node : nodes) {
    if (!node->uniform && node.dtype() != DType::Index) {
      total += costOf(node.op());
    }
  }
  return total;
}

}  // namespace fusewire
