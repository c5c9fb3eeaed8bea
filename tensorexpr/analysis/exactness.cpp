#include "tensorexpr/analysis/exactness.h"

#include <algorithm>

namespace fusewire {
namespace {

/// Enough for a few clamps in a row. Nothing is memoised, so the search must be shallow.
constexpr int kMaxDepth = 6;

bool isExactWithin(int depth, DType dtype, const Expr& value) {
  switch (value.op()) {
    case Op::Constant:
      return convert(convert(value->value, DType::Float32, dtype), dtype, DType::Float32) ==
             value->value;
    case Op::Cast:
      return value.operand(0).dtype() == dtype || byteSize(value.operand(0).dtype()) == 1;
    case Op::Neg:
    case Op::Abs:
    case Op::Min:
    case Op::Max:
    case Op::Select:
      return depth > 0 && std::ranges::all_of(value->operands, [&](const Expr& operand) {
               return operand.dtype() == DType::Bool || isExactWithin(depth - 1, dtype, operand);
             });
    default:
      return false;
  }
}

}  // namespace

bool isExactIn(DType dtype, const Expr& value) {
  return value.dtype() == DType::Float32 && isExactWithin(kMaxDepth, dtype, value);
}

}  // namespace fusewire
