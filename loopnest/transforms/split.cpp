#include "loopnest/transforms/split.h"

#include "loopnest/analysis/nest.h"
#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

/// `loop`'s body at `index`, in a loop of the same kind over `variable`.
For part(const For& loop, const Expr& variable, const Expr& extent, const Expr& index) {
  return {.variable = variable,
          .extent = extent,
          .body = substitute(loop.body, {{loop.variable, index}}),
          .kind = loop.kind};
}

Expr partVariable(const For& loop, const char* suffix, const Expr& limit) {
  return freshVariable(loop.variable->name + suffix, limit, loop);
}

/// A factor that divides the extent is 0 only where the loop is empty, which does no harm.
bool isPositiveWhereLoopRuns(const Expr& factor, const For& loop) {
  return provablyNonNegative(factor - 1) ||
         (!factor.is(0) && provablyNonNegative(factor) && exactQuotient(loop.extent, factor));
}

/// `i < min(limit, m)` is `i < m`, since `i` is below its limit.
Expr withinExtent(const For& loop) {
  const bool isClamped =
      loop.extent.op() == Op::Min && loop.extent.operand(0) == loop.variable->limit;
  return lt(loop.variable, isClamped ? loop.extent.operand(1) : loop.extent);
}

}  // namespace

SplitWithTail splitWithTail(const Stmt& stmt, const Expr& factor) {
  const For& loop = unboundLoop(stmt);
  requireLegal(factor->uniform, "the factor depends on a loop");
  requireLegal(isPositiveWhereLoopRuns(factor, loop), "the factor may not be positive");
  const Expr wholes = floorDiv(loop.extent, factor);
  const Expr remainder = floorMod(loop.extent, factor);

  SplitWithTail result;
  if (!wholes.is(0)) {
    const Expr outer = partVariable(loop, "_outer", floorDiv(loop.variable->limit, factor));
    const Expr inner = partVariable(loop, "_inner", factor);
    result.main = For{.variable = outer,
                      .extent = wholes,
                      .body = part(loop, inner, factor, outer * factor + inner),
                      .kind = loop.kind};
  }
  if (!remainder.is(0)) {
    const Expr tail = partVariable(loop, "_tail", remainder->uniform ? remainder : factor - 1);
    result.tail = part(loop, tail, remainder, wholes * factor + tail);
  }
  return result;
}

Stmt splitClamped(const Stmt& stmt, int64_t factor) {
  return splitClamped(stmt, indexConstant(factor));
}

Stmt splitClamped(const Stmt& stmt, const Expr& factor) {
  const For& loop = unboundLoop(stmt);
  requireLegal(factor->uniform && factor->bounds.min >= 1, "the factor is not positive");
  const Expr outer = partVariable(loop, "_outer", ceilDiv(loop.variable->limit, factor));
  const Expr inner = partVariable(loop, "_inner", factor);
  const Expr innerExtent = minOf(factor, loop.extent - outer * factor);
  return For{.variable = outer,
             .extent = ceilDiv(loop.extent, factor),
             .body = part(loop, inner, innerExtent, outer * factor + inner),
             .kind = loop.kind};
}

std::pair<For, For> splitHeader(const For& loop, const Expr& factor) {
  const Nest halves = Nest::of(splitClamped(Nest{{loop}, {}}.toStmt(), factor));
  return {halves.loops[0], halves.loops[1]};
}

Stmt splitWithMask(const Stmt& loop, int64_t factor) {
  return atDepth(splitClamped(loop, factor), 1,
                 [](const Stmt& inner) { return maskToLimits(inner, 1); });
}

Stmt maskToLimits(const Stmt& stmt, size_t depth) {
  Nest nest = Nest::of(stmt, depth);
  requireLegal(nest.loops.size() == depth, "the loops are not perfectly nested");
  Expr mask = boolConstant(true);
  for (For& loop : nest.loops) {
    // Every extent is evaluated in the iterations that the outer ones mask off, too.
    requireLegal(mask.is(1) || !holdsLoad({&loop.extent, 1}), "an extent would be loaded unmasked");
    mask = mask & withinExtent(unboundLoop(loop));
    loop.extent = loop.variable->limit;
  }
  nest.body = If{.condition = mask, .then = nest.body};
  return nest.toStmt();
}

}  // namespace fusewire
