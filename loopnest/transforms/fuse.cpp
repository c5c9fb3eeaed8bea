#include "loopnest/transforms/fuse.h"

#include <algorithm>
#include <span>

#include "loopnest/analysis/dependence.h"
#include "loopnest/analysis/nest.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

Expr totalExtentOf(std::span<const Stmt> loops) {
  Expr total = indexConstant(0);
  for (const Stmt& loop : loops) {
    total = total + unboundLoop(loop).extent;
  }
  return total;
}

/// The body of whichever of `loops` holds iteration `index` of their concatenation. The branches
/// form a balanced tree.
Stmt dispatch(std::span<const Stmt> loops, const Expr& index) {
  if (loops.size() == 1) {
    const For& loop = unboundLoop(loops.front());
    // The bound changes no value that is used, and lets divisions of it be unsigned.
    return substitute(loop.body, {{loop.variable, maxOf(index, 0)}});
  }
  const std::span<const Stmt> front = loops.first(loops.size() / 2);
  const Expr frontExtent = totalExtentOf(front);
  return If{.condition = lt(index, frontExtent),
            .then = dispatch(front, index),
            .otherwise = dispatch(loops.subspan(front.size()), index - frontExtent)};
}

}  // namespace

Stmt fuse(const Stmt& first, const Stmt& second, size_t depth) {
  if (depth == 0) {
    return Block{{first, second}};
  }
  For fused = unboundLoop(first);
  const For& other = unboundLoop(second);
  requireLegal(fused.extent == other.extent, "the extents differ");
  const Exprs innerVariables = variablesBoundIn(other.body);
  requireLegal(std::ranges::find(innerVariables, fused.variable) == innerVariables.end(),
               "an inner loop would hide the fused loop's variable");

  const Stmt otherBody = substitute(other.body, {{other.variable, fused.variable}});
  if (const auto buffer = findCarriedDependence(fused.variable, fused.body, otherBody)) {
    throw IllegalTransform("different iterations of the two loops may conflict on " + *buffer);
  }
  fused.body = fuse(fused.body, otherBody, depth - 1);
  fused.kind = fused.kind == other.kind ? fused.kind : LoopKind::Serial;
  return fused;
}

Stmt concatenate(const Stmts& loops) {
  requireLegal(!loops.empty(), "there is no loop");
  for (const Stmt& stmt : loops) {
    const For& loop = unboundLoop(stmt);
    requireIndependent(loop);
    requireLegal(loop.extent->uniform, "an extent depends on a loop");
  }
  const std::string name = unboundLoop(loops.front()).variable->name + "_joined";
  const Expr variable = freshVariable(name, totalExtentOf(loops), Block{loops});
  For result = loopOver(variable, dispatch(loops, variable));
  result.kind = LoopKind::Unordered;
  return result;
}

Stmt interleave(const Stmts& loops, int64_t roundLength) {
  const Expr rounds = maxOf(ceilDiv(totalExtentOf(loops), roundLength), 1);
  const Expr round = freshVariable("round", rounds, Block{loops});
  Stmts shares;
  for (const Stmt& stmt : loops) {
    const For& loop = unboundLoop(stmt);
    requireIndependent(loop);
    const Expr length = maxOf(ceilDiv(loop.extent, rounds), 1);
    const Expr place = freshVariable(loop.variable->name + "_share", length, stmt);
    const Expr index = round * length + place;
    For share = loopOver(
        place, If{lt(index, loop.extent), substitute(loop.body, {{loop.variable, index}})});
    share.kind = LoopKind::Unordered;
    shares.emplace_back(share);
  }
  For result = loopOver(round, concatenate(shares));
  result.kind = LoopKind::Unordered;
  return result;
}

}  // namespace fusewire
