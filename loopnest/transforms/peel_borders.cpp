#include "loopnest/transforms/peel_borders.h"

#include <algorithm>

#include "loopnest/analysis/nest.h"
#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

/// `index` is below 0 on one side of iteration `at`, which belongs to the later side.
struct SignChange {
  Expr at;
  bool isNegativeFirst = false;
};

std::optional<SignChange> signChangeOf(const Expr& index, const Expr& variable) {
  Expr counter = variable;
  int64_t period = 1;
  int64_t phase = 0;
  for (const Expr& node : postOrder(index)) {
    if (node.op() == Op::FloorDiv && node.operand(1).integer() > 0 &&
        splitOffset(node.operand(0)).base == variable) {
      counter = node;
      phase = splitOffset(node.operand(0)).offset;
      period = node.operand(1)->value.bits;
    }
  }
  const int64_t slope = strideIn(index, counter).value_or(index).integer().value_or(0);
  const Expr base = index - counter * slope;
  if (slope == 0 || !base->uniform) {
    return std::nullopt;
  }
  const Expr count = slope > 0 ? ceilDiv(-base, slope) : floorDiv(base, -slope) + 1;
  return SignChange{count * period - phase, slope > 0};
}

/// Settles the clamps in a loop's body, and finds the iterations in which that is right.
class Interior {
 public:
  Interior(const For& loop, const Assumptions& assume)
      : loop_(&loop), assume_(&assume), start_(indexConstant(0)), end_(loop.extent) {}

  const Expr& start() const { return start_; }
  const Expr& end() const { return end_; }

  Expr settle(const Expr& node) {
    const Op op = node.op();
    const bool isClamp = op == Op::Min || op == Op::Max || op == Op::Lt || op == Op::Le;
    if (!isClamp || node->uniform || node.operand(0).dtype() != DType::Index) {
      return node;
    }
    const Expr& a = node.operand(0);
    const Expr& b = node.operand(1);
    // A tie may count either way for a minimum or a maximum, so it goes to the interior.
    const std::optional<bool> isLess = isNegativeHalfWay(a - b);
    if (!isLess) {
      return node;
    }
    const bool countsTieAsLess = op == Op::Le || (op != Op::Lt && *isLess);
    const bool holds = keepSign(countsTieAsLess ? a - b - 1 : a - b);
    if (isComparison(op)) {
      return boolConstant(holds);
    }
    return holds == (op == Op::Min) ? a : b;
  }

 private:
  bool isBeforeHalfWay(const Expr& iteration) const {
    return assume_->estimate(iteration) <= assume_->estimate(loop_->extent) / 2;
  }

  std::optional<bool> isNegativeHalfWay(const Expr& index) const {
    const std::optional<SignChange> change = signChangeOf(index, loop_->variable);
    if (!change) {
      return std::nullopt;
    }
    return change->isNegativeFirst != isBeforeHalfWay(change->at);
  }

  /// Narrows the interior to where `index` has one sign, and returns whether that is negative.
  bool keepSign(const Expr& index) {
    const SignChange change = signChangeOf(index, loop_->variable).value();
    const bool isPast = isBeforeHalfWay(change.at);
    if (isPast) {
      start_ = maxOf(start_, change.at);
    } else {
      end_ = minOf(end_, change.at);
    }
    return change.isNegativeFirst != isPast;
  }

  const For* loop_;
  const Assumptions* assume_;
  Expr start_;
  Expr end_;
};

/// The accesses that have no one stride in the loop.
int64_t countIrregularAccesses(const For& loop, const Stmt& body) {
  return std::ranges::count_if(accessesOf(body), [&](const Access& access) {
    return !strideIn(access.address(), loop.variable);
  });
}

Stmt partOf(const For& loop, const Stmt& body, const Expr& start, const Expr& end) {
  const Expr extent = end - start;
  if (extent.is(0)) {
    return {};
  }
  const Expr variable = freshVariable(loop.variable->name + "_part", extent, loop);
  return For{.variable = variable,
             .extent = extent,
             .body = substitute(body, {{loop.variable, start + variable}}),
             .kind = loop.kind};
}

}  // namespace

std::optional<PeeledLoop> peelBorders(const Stmt& stmt, int64_t alignment,
                                      const Assumptions& assume) {
  const For& loop = unboundLoop(stmt);
  const int64_t irregular = countIrregularAccesses(loop, loop.body);
  if (irregular == 0 || !loop.extent->uniform) {
    return std::nullopt;
  }
  Interior interior(loop, assume);
  Rewriter settleClamps([&](const Expr& node) { return interior.settle(node); });
  const Stmt body = rewriteExprs(loop.body, settleClamps);
  if (countIrregularAccesses(loop, body) == irregular) {
    return std::nullopt;
  }

  Expr start = minOf(interior.start(), loop.extent);
  Expr end = maxOf(interior.end(), start);
  if (start.integer() && end.integer()) {
    start = minOf(ceilDiv(start, alignment) * alignment, loop.extent);
    end = maxOf(floorDiv(end, alignment) * alignment, start);
  }
  return PeeledLoop{.before = partOf(loop, loop.body, indexConstant(0), start),
                    .interior = partOf(loop, body, start, end),
                    .after = partOf(loop, loop.body, end, loop.extent)};
}

}  // namespace fusewire
