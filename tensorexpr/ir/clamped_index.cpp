#include "tensorexpr/ir/clamped_index.h"

#include <algorithm>

#include "tensorexpr/ir/builders.h"

namespace fusewire {

Expr clampedIndex(const Expr& value, const Expr& size) {
  return cast(DType::Index, maxOf(minOf(value, cast(DType::Int64, size - 1)), 0));
}

Expr ceilingOfClampedIndex(const ExprNode& node) {
  if (node.op != Op::Cast || node.dtype != DType::Index) {
    return {};
  }
  const Expr& raised = node.operands.front();
  if (raised.dtype() != DType::Int64 || raised.op() != Op::Max || !raised.operand(1).is(0)) {
    return {};
  }
  const Expr& lowered = raised.operand(0);
  return lowered.op() == Op::Min && lowered.operand(1)->uniform ? lowered.operand(1) : Expr();
}

Interval boundsOfCast(const ExprNode& node) {
  if (node.operands.front().dtype() == DType::Int16) {
    return {INT16_MIN, INT16_MAX};
  }
  const Expr ceiling = ceilingOfClampedIndex(node);
  if (!ceiling.defined()) {
    return {};
  }
  // Only an `Index` has bounds of its own.
  const Interval known = ceiling.op() == Op::Cast ? ceiling.operand(0)->bounds : Interval{};
  return {0, std::max<int64_t>(ceiling.integer().value_or(known.max), 0)};
}

}  // namespace fusewire
