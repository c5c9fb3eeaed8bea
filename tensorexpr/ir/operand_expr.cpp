#include "tensorexpr/ir/operand_expr.h"

#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/ir/builders.h"

namespace fusewire {

OperandExpr OperandExpr::of(Exprs sizes, Exprs strides, const Formula& element) {
  Expr value = element(indicesOf(variablesFor(sizes)));
  return {std::move(sizes), std::move(strides), std::move(value)};
}

Layout OperandExpr::layout() const {
  return {sizes, strides, indexConstant(0)};
}

Expr OperandExpr::at(std::span<const Expr> indices) const {
  const Exprs variables = variablesFor(sizes);
  ExprMap positions;
  for (size_t dim = 0; dim < indices.size(); ++dim) {
    positions.emplace(variables[dim], indices[dim]);
  }
  return substitute(value, std::move(positions));
}

std::optional<StridedView> viewOf(const OperandExpr& operand) {
  if (!isPlainLoad(operand.value)) {
    return std::nullopt;
  }
  StridedView view{operand.value->buffer, addressOf(operand.value), operand.sizes, operand.strides};
  const Exprs variables = variablesFor(operand.sizes);
  for (size_t dim = 0; dim < variables.size(); ++dim) {
    if (variables[dim]->bounds.isPoint()) {
      continue;
    }
    const std::optional<Expr> stride = strideIn(view.offset, variables[dim]);
    if (!stride || !(*stride)->uniform) {
      return std::nullopt;
    }
    view.strides[dim] = *stride;
    view.offset = view.offset - *stride * variables[dim];
  }
  return view.offset->uniform ? std::optional(view) : std::nullopt;
}

bool isPlainLoad(const Expr& value) {
  return value.op() == Op::Load && value->loadPredicate().is(1);
}

Expr addressOf(const Expr& load) {
  return linearIndex(load->loadIndices(), load->buffer.strides);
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
