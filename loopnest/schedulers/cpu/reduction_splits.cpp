#include "loopnest/schedulers/cpu/reduction_splits.h"

#include <algorithm>

#include "loopnest/analysis/cost.h"
#include "loopnest/schedulers/common/access_patterns.h"
#include "loopnest/schedulers/common/canonical_reduction.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"
#include "tensorexpr/support/vectors.h"

namespace fusewire {
namespace {

constexpr int64_t kMinCostToDistribute = 64;

// Fewer gathers than these take less time than the copy and its kernel.
constexpr int64_t kMinRepeatsToPack = 4;
constexpr int64_t kMinGathersToPack = 1 << 14;

std::vector<For> loopsOf(const Expr& load, const ReductionNest& nest) {
  std::vector<For> loops = joined(nest.rows, nest.columns);
  std::erase_if(loops, [&](const For& loop) { return !contains(load, loop.variable); });
  return loops;
}

}  // namespace

bool idlesLanesOnCostlyElements(const ReductionNest& nest, const Expr& lanes,
                                const Target& target) {
  const int64_t halfVector = target.vectorBytes / byteSize(DType::Float32) / 2;
  if (!le(lanes, halfVector).is(1)) {
    return false;
  }
  ExprSet own = dependentsOf(variablesOf(nest.columns), allExpressionsOf(Block{nest.perElement}));
  for (const RowReduction& rowReduction : nest.reductions) {
    for (const Expr& node : postOrder(rowReduction.reduction.operands)) {
      own.erase(node);
    }
  }
  return costOf(Exprs(own.begin(), own.end())) >= kMinCostToDistribute;
}

std::optional<Expr> findRepeatedGather(const ReductionNest& nest, const For& lanes,
                                       const Assumptions& assume) {
  const int64_t gathers = assume.estimate(iterationsOf(nest.rows) * iterationsOf(nest.columns));
  if (gathers < kMinGathersToPack || !areUniform(joined(nest.rows, nest.columns))) {
    return std::nullopt;
  }
  const ExprSet afterReductions = dependentsOf(nest.results(), nest.expressions());
  for (const Access& access : accessesAlongRow(nest)) {
    if (isPlainLoad(access) && isFarApartIn(access, lanes) &&
        !afterReductions.contains(access.load) &&
        assume.estimate(iterationsOf(loopsOf(access.load, nest))) * kMinRepeatsToPack <= gathers) {
      return access.load;
    }
  }
  return std::nullopt;
}

Distributed packOperand(const ReductionNest& nest, const Expr& gathered, const For& lanes,
                        const std::string& name) {
  std::vector<For> around = loopsOf(gathered, nest);
  std::erase_if(around, [&](const For& loop) { return loop.variable == lanes.variable; });
  const std::vector<For> layout = joined(around, {lanes});
  const Buffer packed = Buffer::flat(name, gathered.dtype());
  const Expr position = joinIndices(variablesOf(layout), limitsOf(layout));

  Distributed result{.first = {.rows = around,
                               .columns = {lanes},
                               .perElement = {Store{packed, {position}, gathered}}},
                     .second = nest,
                     .scratch = {{packed, iterationsOf(layout)}}};
  Rewriter toPacked(ExprMap{{gathered, load(packed, {position})}});
  result.second.rewrite(toPacked);
  return result;
}

}  // namespace fusewire
