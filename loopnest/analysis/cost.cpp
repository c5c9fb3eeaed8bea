#include "loopnest/analysis/cost.h"

#include <algorithm>

#include "tensorexpr/analysis/index_analysis.h"

namespace fusewire {

int64_t costOf(std::span<const Expr> nodes) {
  // Their polynomials are longer, and a library has them.
  constexpr int64_t kFloat64FunctionFactor = 3;
  int64_t total = 0;
  for (const Expr& node : nodes) {
    if (!node->uniform && node.dtype() != DType::Index) {
      const bool isSlow = node.dtype() == DType::Float64 && isFloatFunction(node.op());
      total += costOf(node.op()) * (isSlow ? kFloat64FunctionFactor : 1);
    }
  }
  return total;
}

int64_t costWithStrides(std::span<const Expr> nodes, const Expr& variable) {
  constexpr int64_t kStridedLoadCost = 4;
  const auto isStrided = [&](const Expr& node) {
    if (node.op() != Op::Load) {
      return false;
    }
    const std::optional<Expr> stride = strideIn(node.operand(0), variable);
    return !stride || !(stride->is(0) || stride->is(1));
  };
  return costOf(nodes) + kStridedLoadCost * std::ranges::count_if(nodes, isStrided);
}

}  // namespace fusewire
