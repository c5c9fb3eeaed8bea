#include "tensorexpr/ir/stage.h"

#include <algorithm>
#include <set>

#include "tensorexpr/ir/builders.h"

namespace fusewire {

size_t joinedDimension(const Stage& stage) {
  const Exprs& first = stage.pieces.front().start;
  return std::ranges::mismatch(first, stage.pieces.back().start).in1 - first.begin();
}

bool isRngCall(const Stage& stage) {
  return stage.call && stage.call->externOp.rng;
}

Exprs loadsOf(const Stage& stage) {
  Exprs values = stage.reduction ? stage.reduction->operands : Exprs();
  std::ranges::transform(stage.pieces, std::back_inserter(values), &Piece::value);
  if (stage.scatter) {
    std::ranges::copy(stage.scatter->indices, std::back_inserter(values));
    values.push_back(stage.scatter->value);
  }
  Exprs loads = postOrder(values);
  std::erase_if(loads, [](const Expr& node) { return node.op() != Op::Load; });
  return loads;
}

std::vector<std::string> buffersReadBy(const Stage& stage) {
  std::set<std::string> names;
  for (const Expr& load : loadsOf(stage)) {
    names.insert(load->buffer.name);
  }
  if (stage.call) {
    for (const StridedView& operand : stage.call->operands) {
      names.insert(operand.buffer.name);
    }
  }
  return {names.begin(), names.end()};
}

void rewriteValues(Stage& stage, Rewriter& rewriter) {
  for (Piece& piece : stage.pieces) {
    piece.value = rewriter(piece.value);
  }
  if (stage.reduction) {
    stage.reduction->operands = rewriter(stage.reduction->operands);
  }
  if (stage.scatter) {
    stage.scatter->indices = rewriter(stage.scatter->indices);
    stage.scatter->value = rewriter(stage.scatter->value);
  }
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
