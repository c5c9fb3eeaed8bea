#include "loopnest/schedulers/common/canonical_reduction.h"

#include <algorithm>

#include "loopnest/schedulers/common/canonical_nest.h"
#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/ir/builders.h"

namespace fusewire {
namespace {

constexpr int64_t kShortLoop = 8;
constexpr int64_t kMaxFactoredColumns = 64;
/// With fewer, the two further kernels cost more than loops of moderate length lose.
constexpr int64_t kManyElements = 1 << 18;
/// Of a strided access that is different in each row, against one that stays in cache.
constexpr int kStreamWeight = 8;

/// All the work of `nest` as statements, with a store for each operand of a reduction. They mean
/// nothing if run, but let what analyses and rewrites statements serve here too.
Stmts asStatements(const ReductionNest& nest) {
  Stmts all;
  for (const RowReduction& rowReduction : nest.reductions) {
    for (const Expr& operand : rowReduction.reduction.operands) {
      all.emplace_back(
          Store{Buffer::flat("operand", operand.dtype()), {indexConstant(0)}, operand});
    }
  }
  all.insert(all.end(), nest.perElement.begin(), nest.perElement.end());
  all.insert(all.end(), nest.perRow.begin(), nest.perRow.end());
  return all;
}

/// The inverse.
void takeStatements(std::span<const Stmt> all, ReductionNest& nest) {
  auto next = all.begin();
  for (RowReduction& rowReduction : nest.reductions) {
    for (Expr& operand : rowReduction.reduction.operands) {
      operand = next++->as<Store>()->value;
    }
  }
  for (Stmts* statements : {&nest.perElement, &nest.perRow}) {
    for (Stmt& statement : *statements) {
      statement = *next++;
    }
  }
}

size_t countLoopsOf(const Expr& address, const std::vector<For>& loops) {
  return std::ranges::count_if(loops,
                               [&](const For& loop) { return contains(address, loop.variable); });
}

/// The address that decides the order of the loops: the first that depends on the most of them.
Expr leadingAddress(const ReductionNest& nest) {
  Expr best = indexConstant(0);
  size_t mostLoops = 0;
  for (const Access& access : accessesAlongRow(nest)) {
    const Expr address = access.address();
    const size_t loops = countLoopsOf(address, nest.rows) + countLoopsOf(address, nest.columns);
    if (loops > mostLoops) {
      best = address;
      mostLoops = loops;
    }
  }
  return best;
}

void canonicalizeLoops(std::vector<For>& loops, ReductionNest& nest, const Assumptions& assume) {
  for (For& loop : loops) {
    loop.kind = LoopKind::Unordered;
  }
  // `canonicalize` goes by the first store.
  const Store leader{
      Buffer::flat("leader", DType::Bool), {leadingAddress(nest)}, boolConstant(true)};
  const Stmt body = Block{{leader, Block{asStatements(nest)}}};
  const Nest canonical = Nest::of(canonicalize(Nest{loops, body}.toStmt(), assume));
  const Stmts statements = statementsOf(canonical.body);
  takeStatements(std::span(statements).subspan(1), nest);
  loops = canonical.loops;
}

/// How badly the accesses of `nest` suit vectors along `loop`.
int strideCostAlong(const For& loop, const ReductionNest& nest) {
  int cost = 0;
  for (const Access& access : accessesAlongRow(nest)) {
    const std::optional<Expr> stride = strideIn(access.address(), loop.variable);
    if (!stride || !(stride->is(0) || stride->is(1))) {
      cost += countLoopsOf(access.address(), nest.rows) > 0 ? kStreamWeight : 1;
    }
  }
  return cost;
}

/// Whether neighbouring rows lie closer in memory than neighbouring columns.
bool areRowsCloser(const ReductionNest& nest, const Assumptions& assume) {
  const Expr address = leadingAddress(nest);
  const auto distanceIn = [&](const For& loop) {
    const std::optional<Expr> stride = strideIn(address, loop.variable);
    return stride && (*stride)->uniform ? std::abs(assume.estimate(*stride)) : INT64_MAX;
  };
  return distanceIn(nest.rows.back()) < distanceIn(nest.columns.back());
}

}  // namespace

ReductionNest canonicalize(ReductionNest nest, const Assumptions& assume, bool keepsRows) {
  takeStatements(statementsOf(flattenBuffers(Block{asStatements(nest)})), nest);
  if (!nest.scansOrSorts) {
    canonicalizeLoops(nest.columns, nest, assume);
  }
  if (!keepsRows) {
    canonicalizeLoops(nest.rows, nest, assume);
  }
  return nest;
}

bool isOuterReduction(const ReductionNest& nest, const Assumptions& assume) {
  if (nest.rows.empty()) {
    return false;
  }
  const auto isShort = [&](const For& loop) {
    return assume.estimate(loop.variable->limit) < kShortLoop;
  };
  const int alongRows = strideCostAlong(nest.rows.back(), nest);
  const int alongColumns = strideCostAlong(nest.columns.back(), nest);
  if (isShort(nest.rows.back())) {
    return alongRows + kStreamWeight <= alongColumns;
  }
  if (alongRows != alongColumns) {
    return alongRows < alongColumns;
  }
  return isShort(nest.columns.back()) || (alongRows > 0 && areRowsCloser(nest, assume));
}

bool hasShortColumnsInsideRows(const ReductionNest& nest, const Assumptions& assume) {
  if (nest.columns.size() < 2 || nest.rows.empty()) {
    return false;
  }
  const Expr address = leadingAddress(nest);
  const For& columns = nest.columns.back();
  const int64_t elements = assume.estimate(iterationsOf(nest.rows) * iterationsOf(nest.columns));
  const int64_t longest = elements < kManyElements ? kShortLoop : kMaxFactoredColumns;
  return assume.estimate(columns.extent) <= longest &&
         strideIn(address, columns.variable) == indexConstant(1) &&
         strideIn(address, nest.rows.back().variable) == columns.extent;
}

std::vector<Access> accessesAlongRow(const ReductionNest& nest) {
  std::vector<Access> accesses = accessesOf(Block{asStatements(nest)});
  std::erase_if(accesses, [&](const Access& access) {
    return countLoopsOf(access.address(), nest.columns) == 0;
  });
  // The loads of the reductions are the ones to please, since there may be several passes over
  // them.
  std::ranges::stable_partition(accesses, [](const Access& access) { return !access.isStore(); });
  return accesses;
}

}  // namespace fusewire
