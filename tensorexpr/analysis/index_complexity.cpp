#include "tensorexpr/analysis/index_complexity.h"

#include <algorithm>
#include <unordered_map>

#include "tensorexpr/ir/traversal.h"

namespace fusewire {
namespace {

int64_t weightOf(Op op) {
  switch (op) {
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
      return 0;
    case Op::FloorDiv:
    case Op::FloorMod:
      return 3;  // A CPU divides lane by lane, which takes far more code than a clamp.
    default:
      return 1;
  }
}

}  // namespace

int64_t complexityOf(const Expr& index) {
  constexpr int64_t kCeiling = 1 << 30;
  if (index->operands.empty()) {
    return 0;
  }
  const auto isFree = [&](const Expr& node) {
    return node->operands.empty() || node->uniform != index->uniform;
  };
  std::unordered_map<Expr, int64_t> counts;
  for (const Expr& node : postOrder(index, isFree)) {
    const bool isIndex = node.dtype() == DType::Index;
    int64_t count = isIndex ? weightOf(node.op()) : 0;
    for (const Expr& operand : node->operands) {
      // Proofs do not look into other dtypes, so there only the deepest operand counts.
      count = isIndex ? count + counts[operand] : std::max(count, counts[operand]);
    }
    counts[node] = std::min(count, kCeiling);
  }
  return counts[index];
}

}  // namespace fusewire
