#include "loopnest/schedulers/cpu/vectors.h"

#include <algorithm>
#include <numeric>

#include "loopnest/analysis/cost.h"
#include "loopnest/schedulers/common/access_patterns.h"
#include "loopnest/transforms/bind.h"
#include "loopnest/transforms/reorder.h"
#include "loopnest/transforms/split.h"
#include "loopnest/transforms/unroll.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"
#include "tensorexpr/support/integers.h"

namespace fusewire {
namespace {

/// A costlier body has enough independent work of its own, or would spill if it were doubled.
constexpr int64_t kMaxInterleavedCost = 400;
/// With many registers, a body of such a cost overlaps four chains, if it has this many vectors.
constexpr Interval kFourfoldCosts{.min = 24, .max = 200};
constexpr int64_t kFourfoldVectors = 12;
/// Beyond that of a cast.
constexpr int64_t kRoundingCost = 3;
constexpr int64_t kMaxCopies = 7;
constexpr int64_t kMaxCopiedCost = 600;

/// `transform(stmt)`, for a part of a split that may be empty.
Stmt unlessEmpty(const Stmt& stmt, const Transform& transform) {
  return stmt.empty() ? stmt : transform(stmt);
}

bool isRounding(const Expr& node) {
  return node.op() == Op::Cast && isReducedFloat(node.dtype());
}

/// Whether vectors along the innermost loop alone would leave so many lanes idle, on a body of this
/// `cost`, that it pays to flatten that loop and gather the operands.
bool outweighsGathers(const Nest& nest, int64_t cost, int64_t lanes) {
  constexpr int64_t kMinIdleCost = 48;
  const int64_t length = nest.loops.back().extent.integer().value_or(0);
  if (nest.loops.size() < 2 || length == 0) {
    return false;
  }
  const int64_t idle = divideUp(length, lanes) * lanes - length;
  return idle * cost >= length * kMinIdleCost;
}

Stmt vectorizeMasked(const Stmt& loop, int lanes) {
  const auto bind = [lanes](const Stmt& inner) { return vectorize(inner, lanes); };
  if (le(unboundLoop(loop).variable->limit, lanes).is(1)) {
    return bind(loop);
  }
  if (unboundLoop(loop).extent.op() != Op::Constant) {
    return atDepth(splitClamped(loop, lanes), 1, bind);
  }
  // The one mask is then a constant, which needs no masked instruction.
  const auto [whole, rest] = splitWithTail(loop, indexConstant(lanes));
  return Block{{unlessEmpty(whole, [&](const Stmt& main) { return atDepth(main, 1, bind); }),
                unlessEmpty(rest, bind)}};
}

}  // namespace

VectorShape chooseVectorShape(const Stmt& body, const Exprs& variables, const Target& target) {
  const ExprSet varying = dependentsOf(variables, allExpressionsOf(body));
  const Exprs nodes(varying.begin(), varying.end());
  int widest = widestAccess(body, variables);
  for (const Expr& node : nodes) {
    if (node.dtype() != DType::Index) {
      widest = std::max(widest, byteSize(node.dtype()));
    }
  }
  const int nativeLanes = target.vectorBytes / widest;
  const int64_t cost = costOf(nodes);
  // A function takes as long for half a register as for a whole one.
  const auto wouldIdle = [&](const Expr& node) {
    return isFloatFunction(node.op()) && byteSize(node.dtype()) < widest;
  };
  const bool interleaves =
      widest >= 4 && (cost <= kMaxInterleavedCost || std::ranges::any_of(nodes, wouldIdle));
  // Philox is one long chain, with a block of four lanes in 8 bytes. This fills two registers.
  if (interleaves && std::ranges::count(nodes, Op::Philox, &Expr::op) > 0) {
    return {.nativeLanes = nativeLanes, .lanes = target.vectorBytes};
  }
  const int64_t instructions = cost + kRoundingCost * std::ranges::count_if(nodes, isRounding);
  const bool isFourfold = target.vectorRegisters >= 32 && instructions >= kFourfoldCosts.min &&
                          instructions <= kFourfoldCosts.max &&
                          variables.back()->limit->bounds.min >= kFourfoldVectors * nativeLanes;
  const int chains = isFourfold ? 4 : 2;
  return {.nativeLanes = nativeLanes, .lanes = nativeLanes * (interleaves ? chains : 1)};
}

std::optional<ShortLoops> findShortLoops(const Nest& nest, const VectorShape& shape) {
  const int lanes = shape.nativeLanes;
  size_t count = 0;
  int64_t period = 1;
  while (count + 1 < nest.loops.size()) {
    const int64_t extent = nest.loops.rbegin()[count].extent.integer().value_or(lanes);
    if (period * extent >= lanes) {
      break;
    }
    period *= extent;
    ++count;
  }
  int64_t copies = period / std::gcd(period, lanes);
  const int64_t cost = costOf(allNodesOf(nest.body));
  if (count == 0 || (copies > 1 && copies * cost > kMaxCopiedCost)) {
    if (!outweighsGathers(nest, cost, lanes)) {
      return std::nullopt;
    }
    // Several gathers then wait for memory together.
    const int chains = cost <= kMaxInterleavedCost ? 4 : 1;
    return ShortLoops{std::max<size_t>(count, 1), {.nativeLanes = lanes, .lanes = lanes * chains}};
  }
  if (copies > kMaxCopies) {
    return std::nullopt;
  }
  return ShortLoops{count,
                    {.nativeLanes = lanes, .lanes = lanes, .copies = static_cast<int>(copies)}};
}

Stmt vectorizeLoop(const Stmt& loop, const VectorShape& shape) {
  const auto bind = [&](const Stmt& inner) { return vectorize(inner, shape.lanes); };
  const auto vectorizeStep = [&](const Stmt& step) {
    return unroll(atDepth(splitWithTail(step, indexConstant(shape.lanes)).main, 1, bind));
  };
  const auto [steps, tail] = splitWithTail(loop, indexConstant(shape.step()));
  return Block{{
      unlessEmpty(steps, [&](const Stmt& main) { return atDepth(main, 1, vectorizeStep); }),
      unlessEmpty(tail, [&](const Stmt& rest) { return vectorizeMasked(rest, shape.nativeLanes); }),
  }};
}

Stmt vectorizeTransposingCopy(const Stmt& nest, int side) {
  const auto gather = [side](const Stmt& rowsThenColumns) {
    return atDepth(rowsThenColumns, 1,
                   [side](const Stmt& columns) { return vectorizeMasked(columns, side); });
  };
  const auto copyStrip = [&](const Stmt& rowsThenColumns) -> Stmt {
    const auto [squares, lastRows] = splitWithTail(rowsThenColumns, indexConstant(side));
    return Block{{
        unlessEmpty(squares, [](const Stmt& main) { return atDepth(main, 1, vectorizeTranspose); }),
        unlessEmpty(lastRows, gather),
    }};
  };
  // Strips of columns go outside, so that the source is read along its own rows.
  const auto [strips, lastColumns] = splitWithTail(moveLoop(nest, 1, 0), indexConstant(side));
  return Block{{
      unlessEmpty(strips,
                  [&](const Stmt& main) { return atDepth(moveLoop(main, 2, 1), 1, copyStrip); }),
      unlessEmpty(lastColumns, [&](const Stmt& rest) { return gather(moveLoop(rest, 1, 0)); }),
  }};
}

}  // namespace fusewire
