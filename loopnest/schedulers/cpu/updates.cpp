#include "loopnest/schedulers/cpu/updates.h"

#include <algorithm>

#include "loopnest/schedulers/common/broadcast_hoisting.h"
#include "loopnest/schedulers/common/canonical_nest.h"
#include "loopnest/schedulers/common/canonical_reduction.h"
#include "loopnest/schedulers/common/loops.h"
#include "loopnest/schedulers/common/row_passes.h"
#include "loopnest/schedulers/cpu/rows.h"
#include "loopnest/schedulers/cpu/vectors.h"
#include "loopnest/transforms/precompute.h"
#include "loopnest/transforms/split.h"
#include "tensorexpr/ir/atomic_update.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/clamped_index.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

/// What is kept for each row of a block stays in the first-level cache.
constexpr int64_t kBlockRows = 512;
/// So few columns are written out, and vectors then run across rows.
constexpr int64_t kMaxUnrolledColumns = 4;
/// A shorter loop is joined to the one around it, so that blocks fill up.
constexpr int64_t kShortLoop = 32;

Stmt withoutAtomics(const Stmt& root) {
  return rewriteStmts(root, [](const Stmt& stmt) -> Stmt {
    const auto* store = stmt.as<Store>();
    if (store == nullptr) {
      return stmt;
    }
    const Expr old = load(store->buffer, store->indices);
    return Store{store->buffer, store->indices, updatedBy(store->kind, old, store->value)};
  });
}

ReductionNest withFewColumnsUnrolled(ReductionNest nest) {
  const int64_t count = iterationsOf(nest.columns).integer().value_or(INT64_MAX);
  if (!nest.reductions.empty() || count > kMaxUnrolledColumns) {
    return nest;
  }
  for (int64_t column = 0; column < count; ++column) {
    const Exprs point = splitIndex(indexConstant(column), limitsOf(nest.columns));
    ExprMap places;
    for (size_t depth = 0; depth < point.size(); ++depth) {
      places.emplace(nest.columns[depth].variable, point[depth]);
    }
    for (const Stmt& statement : nest.perElement) {
      nest.perRow.push_back(substitute(statement, places));
    }
  }
  nest.columns.clear();
  nest.perElement.clear();
  return nest;
}

/// Makes one loop of the innermost `rows` while they are short. Returns their variables' values.
ExprMap joinShortLoops(std::vector<For>& rows, const Assumptions& assume) {
  auto first = rows.end();
  while (first != rows.begin() && first[-1].extent->uniform &&
         assume.estimate(iterationsOf({first, rows.end()})) < kShortLoop) {
    --first;
  }
  return joinLoops(rows, first - rows.begin());
}

class UpdateScheduler {
 public:
  UpdateScheduler(ReductionNest nest, const Target& target, const Assumptions& assume)
      : nest_(std::move(nest)), target_(target), assume_(&assume) {}

  Stmt schedule(const Expr& isOwn) {
    std::vector<For> loops = nest_.rows;
    if (loops.empty()) {
      loops.push_back(loopOver(loopVariable("once", indexConstant(1)), {}));
    }
    const Expr row = loops.back().variable;
    const int64_t blockRows = std::min(kBlockRows, row->limit->bounds.max);
    auto [blocks, inBlock] = splitHeader(loops.back(), indexConstant(blockRows));
    loops.back() = blocks;
    const Expr first = blocks.variable * blockRows;
    rows_ = inBlock;

    Block block;
    Expr offset = rows_.variable;
    if (isOwn.defined()) {
      offset = listOwnRows(substitute(isOwn, {{row, first + offset}}), block);
    }
    Rewriter toBlock(ExprMap{{row, first + offset}});
    nest_.rewrite(toBlock);
    block.statements.push_back(nest_.reductions.empty() ? stageAndUpdate() : reduceAndUpdate());
    return Nest{loops, allocateLocally(locals_, block)}.toStmt();
  }

 private:
  /// The element for the row at hand of new local memory.
  Expr addLocal(DType dtype) {
    const Buffer buffer = Buffer::flat("staged" + std::to_string(locals_.size()), dtype);
    locals_.push_back({buffer, rows_.variable->limit});
    return load(buffer, {rows_.variable});
  }

  Stmt inVectors(const For& loop, const Stmt& body) const {
    return body.empty() ? body
                        : vectorizeLoop(loopLike(loop, LoopKind::Unordered, body),
                                        chooseVectorShape(body, {loop.variable}, target_));
  }

  /// Narrows `rows_` to a list of some rows of the block. Returns the one at hand.
  Expr listOwnRows(const Expr& isOwn, Block& steps) {
    const Expr flag = addLocal(DType::Int32);
    const Expr listed = addLocal(DType::Int16);
    const Expr count = load(addLocal(DType::Int64)->buffer, {indexConstant(0)});
    // Every row is written at the end of the list, which grows only for an own one.
    const Block append{
        {Store{listed->buffer, {cast(DType::Index, count)}, cast(DType::Int16, rows_.variable)},
         assign(count, count + cast(DType::Int64, flag))}};
    steps.statements.push_back(Block{{inVectors(rows_, assign(flag, cast(DType::Int32, isOwn))),
                                      assign(count, constant(DType::Int64, 0)),
                                      loopLike(rows_, LoopKind::Serial, append)}});
    rows_.extent = clampedIndex(count, rows_.variable->limit + 1);
    return cast(DType::Index, listed);
  }

  Stmt reduceAndUpdate() {
    for (Stmts* statements : {&nest_.perElement, &nest_.perRow}) {
      std::ranges::transform(*statements, statements->begin(), withoutAtomics);
    }
    return loopLike(rows_, LoopKind::Serial,
                    scheduleOneRow(nest_, {.target = target_, .name = "row"}));
  }

  Stmt withInnermostInVectors(const Nest& nest) const {
    const std::vector<For> outer(nest.loops.begin(), nest.loops.end() - 1);
    return Nest{outer, inVectors(nest.loops.back(), nest.body)}.toStmt();
  }

  /// What varies only along a short innermost loop is computed once a row. In a tensor product,
  /// that is the small matrix by which all the channels of an edge are multiplied.
  Stmt updateColumns(const Nest& columns) const {
    const std::vector innermost = {columns.loops.size() - 1};
    const int64_t length = columns.loops.back().variable->limit.integer().value_or(INT64_MAX);
    const std::optional<Broadcast> shared = findBroadcast(columns, *assume_);
    if (length > kShortLoop || !shared || shared->depths != innermost) {
      return withInnermostInVectors(columns);
    }
    const Precomputed parts = precompute(columns.toStmt(), shared->values, innermost, "shared");
    return allocateLocally(parts.scratch,
                           Block{{withInnermostInVectors(Nest::of(parts.producer)),
                                  withInnermostInVectors(Nest::of(parts.consumer))}});
  }

  /// First, in vectors, all that is the same along a row. Then the rows in order.
  Stmt stageAndUpdate() {
    Block staging;
    Block updates;
    for (const Stmt& statement : nest_.perRow) {
      (statement.as<Check>() != nullptr ? staging : updates).statements.push_back(statement);
    }
    Exprs roots = allExpressionsOf(Block{{updates, Block{nest_.perElement}}});
    const ExprSet varying = dependentsOf({&rows_.variable, 1}, roots);
    ExprMap staged;
    for (const Expr& value : rowValuesIn(nest_, roots)) {
      if (varying.contains(value) && value.op() != Op::Load) {
        staged[value] = addLocal(value.dtype());
        staging.statements.emplace_back(assign(staged[value], value));
      }
    }
    Block row{{withoutAtomics(substitute(updates, staged))}};
    if (!nest_.perElement.empty()) {
      const Stmt element = withoutAtomics(substitute(Block{nest_.perElement}, staged));
      row.statements.push_back(updateColumns({nest_.columns, element}));
    }
    return Block{{inVectors(rows_, staging), loopLike(rows_, LoopKind::Serial, row)}};
  }

  ReductionNest nest_;
  Target target_;
  const Assumptions* assume_;
  For rows_;  ///< Of a block.
  std::vector<Scratch> locals_;
};

}  // namespace

ExprMap joinLoops(std::vector<For>& rows, size_t first) {
  const std::vector<For> joined(rows.begin() + static_cast<ptrdiff_t>(first), rows.end());
  ExprMap places;
  if (joined.size() > 1) {
    rows.resize(first);
    rows.push_back(loopOver(loopVariable("update", iterationsOf(joined)), {}));
    const Exprs point = splitIndex(rows.back().variable, limitsOf(joined));
    for (size_t depth = 0; depth < joined.size(); ++depth) {
      places.emplace(joined[depth].variable, point[depth]);
    }
  }
  return places;
}

Stmt scheduleUpdates(const ReductionNest& nest, const Expr& isOwn, const Target& target,
                     const Assumptions& assume) {
  ReductionNest canonical = canonicalize(withFewColumnsUnrolled(nest), assume, /*keepsRows=*/true);
  Rewriter toJoined(joinShortLoops(canonical.rows, assume));
  canonical.rewrite(toJoined);
  const Expr flatIsOwn =
      isOwn.defined() ? toJoined(expressionsOf(flattenBuffers(Check{isOwn})).front()) : isOwn;
  return UpdateScheduler(canonical, target, assume).schedule(flatIsOwn);
}

}  // namespace fusewire
