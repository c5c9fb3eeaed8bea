#include "loopnest/schedulers/cpu/lane_loops.h"

#include <algorithm>

#include "loopnest/analysis/cost.h"
#include "loopnest/schedulers/common/canonical_reduction.h"
#include "tensorexpr/analysis/index_analysis.h"

namespace fusewire {
namespace {

/// Also the widest stride at which a few dense loads and shuffles beat such a loop.
constexpr int64_t kMaxVeryShortLoop = 4;
constexpr int64_t kMinLongLoop = 16;

// The costs from which gathering beats idle lanes. Each of a few rows gathers all its lines anew.
constexpr int64_t kMinCostToGatherColumns = 16;
constexpr int64_t kMinCostToGatherEachRow = 64;

bool isVeryShort(const For& loop) {
  return le(loop.extent, kMaxVeryShortLoop).is(1);
}

/// Whether vectors along `loop` reach `access` by shuffles, with no gather.
bool isShuffled(const Access& access, const For& loop, int64_t widestStride) {
  const std::optional<Expr> stride = strideIn(access.address(), loop.variable);
  return stride && (le(*stride, widestStride) & ge(*stride, -widestStride)).is(1);
}

void moveLongLoopInnermost(std::vector<For>& loops, const ReductionNest& nest, bool mayGather,
                           const Assumptions& assume) {
  if (loops.size() < 2 || !isVeryShort(loops.back())) {
    return;
  }
  const std::vector<Access> accesses = accessesAlongRow(nest);
  const auto suitsVectors = [&](const For& loop) {
    const auto shuffles = [&](const Access& access) {
      return isShuffled(access, loop, kMaxVeryShortLoop);
    };
    // The last chunk of a split row is shorter, so chunks cannot share a vector.
    const auto variesIn = [&](const For& column) { return contains(column.extent, loop.variable); };
    return assume.estimate(loop.variable->limit) >= kMinLongLoop &&
           std::ranges::none_of(nest.columns, variesIn) &&
           (mayGather || std::ranges::all_of(accesses, shuffles));
  };
  const auto found = std::find_if(loops.rbegin() + 1, loops.rend(), suitsVectors);
  if (found != loops.rend()) {
    std::rotate(loops.rbegin(), found, found + 1);
  }
}

}  // namespace

bool hasFewInterleavedRows(const ReductionNest& nest) {
  if (nest.rows.empty() || !isVeryShort(nest.rows.back())) {
    return false;
  }
  const bool mayGather = costOf(postOrder(nest.expressions())) >= kMinCostToGatherEachRow;
  return std::ranges::all_of(accessesAlongRow(nest), [&](const Access& access) {
    return access.isStore()
               ? isShuffled(access, nest.columns.back(), 1)
               : mayGather || isShuffled(access, nest.columns.back(), kMaxVeryShortLoop);
  });
}

ReductionNest withLongColumnsInnermost(ReductionNest nest, const Assumptions& assume) {
  const bool mayGather = costOf(postOrder(nest.expressions())) >= kMinCostToGatherColumns;
  moveLongLoopInnermost(nest.columns, nest, mayGather, assume);
  return nest;
}

ReductionNest withLongRowsInnermost(ReductionNest nest, const Assumptions& assume) {
  moveLongLoopInnermost(nest.rows, nest, /*mayGather=*/false, assume);
  return nest;
}

}  // namespace fusewire
