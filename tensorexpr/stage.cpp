#include "tensorexpr/stage.h"

#include <algorithm>

#include "tensorexpr/builders.h"

namespace fusewire {

size_t joinedDimension(const Stage& stage) {
  const Exprs& first = stage.pieces.front().start;
  return std::ranges::mismatch(first, stage.pieces.back().start).in1 - first.begin();
}

Exprs variablesFor(std::span<const Expr> extents) {
  Exprs variables;
  for (const Expr& extent : extents) {
    variables.push_back(loopVariable("i" + std::to_string(variables.size()), extent));
  }
  return variables;
}

Exprs indicesOf(std::span<const Expr> variables) {
  Exprs indices;
  for (const Expr& variable : variables) {
    indices.push_back(variable->bounds.isPoint() ? indexConstant(0) : variable);
  }
  return indices;
}

}  // namespace fusewire
