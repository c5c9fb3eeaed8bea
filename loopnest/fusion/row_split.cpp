#include "loopnest/fusion/row_split.h"

#include <algorithm>

#include "tensorexpr/ir/builders.h"

namespace fusewire {
namespace {

/// The nodes that have `variable` as an operand, and itself if it is one of `indices`.
Exprs usesOf(const Expr& variable, const Exprs& indices) {
  Exprs uses = postOrder(indices);
  std::erase_if(
      uses, [&](const Expr& node) { return std::ranges::count(node->operands, variable) == 0; });
  if (std::ranges::count(indices, variable) > 0) {
    uses.push_back(variable);
  }
  return uses;
}

/// Whether `use` is a quotient or a remainder of `variable` that a split of its loop would remove.
bool isDigitOf(const Expr& variable, const Expr& use, Assumptions& assume) {
  if ((use.op() != Op::FloorDiv && use.op() != Op::FloorMod) || use.operand(0) != variable) {
    return false;
  }
  const Expr& divisor = use.operand(1);
  if (!divisor->uniform || assume.estimate(divisor) <= 0 ||
      assume.estimate(floorMod(variable->limit, divisor)) != 0) {
    return false;
  }
  const Expr high = loopVariable("high", floorDiv(variable->limit, divisor));
  const Expr low = loopVariable("low", divisor);
  return floorDiv(high * divisor + low, divisor) == high &&
         assume.holds(gt(divisor, 0) & eq(floorMod(variable->limit, divisor), 0));
}

}  // namespace

Digit Digit::whole(const Expr& variable) {
  return {variable, variable, variable->limit, indexConstant(1)};
}

RowSplit splitIntoRows(const Exprs& variables, const Exprs& indices, Assumptions& assume) {
  RowSplit split;
  for (const Expr& variable : variables) {
    const Exprs uses = usesOf(variable, indices);
    if (uses.size() != 1 || !isDigitOf(variable, uses.front(), assume)) {
      (uses.empty() ? split.columns : split.rows).push_back(Digit::whole(variable));
      continue;
    }
    const Expr& divisor = uses.front().operand(1);
    const Digit high{variable, floorDiv(variable, divisor), floorDiv(variable->limit, divisor),
                     divisor};
    const Digit low{variable, floorMod(variable, divisor), divisor, indexConstant(1)};
    const bool rowIsHigh = uses.front().op() == Op::FloorDiv;
    split.rows.push_back(rowIsHigh ? high : low);
    split.columns.push_back(rowIsHigh ? low : high);
  }
  return split;
}

Exprs valuesOf(const std::vector<Digit>& digits) {
  Exprs values;
  std::ranges::transform(digits, std::back_inserter(values), &Digit::value);
  return values;
}

Exprs extentsOf(const std::vector<Digit>& digits) {
  Exprs extents;
  std::ranges::transform(digits, std::back_inserter(extents), &Digit::extent);
  return extents;
}

}  // namespace fusewire
