#include "loopnest/schedulers/gpu/rows.h"

#include <algorithm>
#include <utility>

#include "loopnest/schedulers/common/loops.h"
#include "loopnest/schedulers/common/row_passes.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

/// Registers for what a thread keeps from pass to pass. A row of one float fits in any case.
constexpr int64_t kCacheBytesPerThread = 320;
/// After more rounds than this, a sum of floats needs a wider accumulator.
constexpr int64_t kMaxNarrowRounds = 16;
/// More warps' results than this are quicker to shuffle than for each thread to read.
constexpr int64_t kMaxWarpsToRead = 4;

/// Pairwise, which is both the quickest and the most accurate.
Expr combineAll(const Reduction& reduction, std::span<const Expr> values) {
  const size_t half = values.size() / 2;
  return half == 0 ? values.front()
                   : reduction.combine(combineAll(reduction, values.first(half)),
                                       combineAll(reduction, values.subspan(half)));
}

class RowScheduler {
 public:
  RowScheduler(const ReductionNest& nest, const GpuRowShape& shape,
               const Misalignments& misalignments)
      : shape_(shape),
        misalignments_(&misalignments),
        thread_(loopVariable("thread", indexConstant(shape.rowThreads * shape.columnThreads))),
        lane_(shape.lanes > 1 ? loopVariable("lane", indexConstant(shape.lanes))
                              : indexConstant(0)),
        rowThread_(shape.isOuter ? floorMod(thread_, shape.rowThreads)
                                 : floorDiv(thread_, shape.columnThreads)),
        columnThread_(shape.isOuter ? floorDiv(thread_, shape.rowThreads)
                                    : floorMod(thread_, shape.columnThreads)) {
    const int64_t cacheBytes =
        shape.isLooped ? 0 : kCacheBytesPerThread / shape.turns / shape.lanes;
    row_ = splitIntoPasses(nest, {.bytesPerElement = cacheBytes, .minCost = 1}, "");

    ExprMap indices;
    placeRows(nest.rows, indices);
    placeColumns(nest.columns, indices);
    Rewriter toThreads(indices);
    for (RowPass& pass : row_.passes) {
      pass.rewrite(toThreads);
    }
  }

  ScheduledCluster::Variant schedule() {
    for (const Buffer& buffer : row_.rowValues) {
      registers_.push_back({buffer, indexConstant(rowSlots())});
    }
    for (const Buffer& buffer : row_.caches) {
      registers_.push_back({buffer, indexConstant(shape_.turns * shape_.lanes)});
    }
    for (const RowPass& pass : row_.passes) {
      addToThread(forEachOwnRow(guardGlobal(pass.before, isRow_ & eq(columnThread_, 0))));
      if (pass.hasLoop()) {
        addPass(pass);
      }
    }
    endThreadLoop();
    const Expr rowSlot = shape_.isOuter ? lane_ : indexConstant(0);
    const Stmt body = allocateLocally(registers_, substitute(steps_, {{row_.rowSlot, rowSlot}}),
                                      /*perThread=*/true);
    return {condition_, boundLoop(block_, LoopKind::GpuBlock, allocateLocally(shared_, body))};
  }

 private:
  /// Gives `loops` their indices at `position`, which counts vectors if `hasLanes`.
  void place(const std::vector<For>& loops, bool hasLanes, const Expr& position,
             ExprMap& indices) const {
    const Exprs point = splitIndex(position, vectorExtentsOf(loops, hasLanes));
    for (size_t depth = 0; depth < loops.size(); ++depth) {
      const bool isInLanes = hasLanes && depth + 1 == loops.size();
      indices[loops[depth].variable] =
          isInLanes ? point[depth] * shape_.lanes + lane_ : point[depth];
    }
  }

  Exprs vectorExtentsOf(const std::vector<For>& loops, bool hasLanes) const {
    Exprs extents = limitsOf(loops);
    if (hasLanes) {
      extents.back() = floorDiv(extents.back(), shape_.lanes);
    }
    return extents;
  }

  /// A thread past the last row repeats that one, since it must take part in shuffles and barriers.
  void placeRows(const std::vector<For>& rows, ExprMap& indices) {
    const Expr count = product(vectorExtentsOf(rows, shape_.isOuter));
    block_ = loopVariable("block", ceilDiv(count, shape_.rowThreads));
    const Expr position = block_ * shape_.rowThreads + rowThread_;
    isRow_ = lt(position, count);
    place(rows, shape_.isOuter, minOf(position, count - 1), indices);
  }

  void placeColumns(const std::vector<For>& columns, ExprMap& indices) {
    const int64_t perRound = shape_.columnThreads * shape_.turns;
    const Expr count = product(vectorExtentsOf(columns, !shape_.isOuter));
    const Expr rounds = shape_.isLooped ? ceilDiv(count, perRound) : indexConstant(1);
    round_ = loopVariable("round", rounds);
    column_ = loopVariable("column", rounds * perRound);
    place(columns, !shape_.isOuter, column_, indices);
    // Only the outermost loop can be passed, and only it can be a chunk's.
    const Expr outermost = indices.at(columns.front().variable);
    isColumn_ = lt(substitute(outermost, {{lane_, indexConstant(0)}}),
                   substitute(columns.front().extent, indices));
  }

  int64_t rowSlots() const { return shape_.isOuter ? shape_.lanes : 1; }

  Stmt forEachLane(const Stmt& body) const {
    return shape_.lanes == 1 || body.empty() ? body : boundLoop(lane_, LoopKind::Vector, body);
  }

  Stmt forEachOwnRow(const Stmt& body) const { return shape_.isOuter ? forEachLane(body) : body; }

  bool isLocal(const Buffer& buffer) const {
    return std::ranges::count(registers_, buffer, &Scratch::buffer) > 0;
  }

  /// `statements`, of which checks and stores to global memory run only where `condition` holds.
  Stmt guardGlobal(const Stmts& statements, const Expr& condition) const {
    Block local;
    Block global;
    for (const Stmt& statement : statements) {
      const auto* store = statement.as<Store>();
      (store != nullptr && isLocal(store->buffer) ? local : global).statements.push_back(statement);
    }
    return global.statements.empty() ? Stmt(local) : Block{{local, If{condition, global}}};
  }

  void addToThread(const Stmt& stmt) { inThread_.statements.push_back(stmt); }

  void endThreadLoop() {
    steps_.statements.push_back(
        boundLoop(thread_, LoopKind::GpuThread, std::exchange(inThread_, {})));
  }

  Expr addRegisters(DType dtype) {
    const Buffer buffer = Buffer::flat("sum" + std::to_string(registers_.size()), dtype);
    registers_.push_back({buffer, indexConstant(shape_.lanes)});
    return load(buffer, {lane_});
  }

  /// The work for one column: the statements, and then a store of each reduction's term. Loads past
  /// the end of the row get a predicate, since a branch would keep them from starting together.
  Stmts workForOneColumn(const RowPass& pass) {
    Stmt work = pass.workPerElement();
    if (shape_.lanes > 1) {
      const AlignedLoop aligned = markAligned(forEachLane(work), *misalignments_);
      condition_ = condition_ & aligned.condition;
      work = aligned.loop.as<For>()->body;
    }
    Rewriter predicate([this](const Expr& node) {
      if (node.op() != Op::Load || !contains(node, column_)) {
        return node;
      }
      return withOperands(node, {node.operand(0), node->loadPredicate() & isColumn_});
    });
    return statementsOf(rewriteExprs(work, predicate));
  }

  /// All turns of one round. Adds each reduction's terms to its list in `terms`.
  Stmt takeTurns(const RowPass& pass, std::vector<Exprs>& terms) {
    const Stmts work = workForOneColumn(pass);
    const auto firstTerm = work.end() - std::ssize(pass.reductions);
    const Stmt statements = guardGlobal(Stmts(work.begin(), firstTerm), isRow_ & isColumn_);
    const Expr round = shape_.isLooped ? round_ : indexConstant(0);
    Block turns;
    for (int64_t turn = 0; turn < shape_.turns; ++turn) {
      ExprMap places = {
          {column_, (round * shape_.turns + turn) * shape_.columnThreads + columnThread_},
          {row_.elementSlot, lane_ + turn * shape_.lanes}};
      if (turn < shape_.fullTurns) {
        places.emplace(isColumn_, boolConstant(true));
      }
      Rewriter toTurn(std::move(places));
      turns.statements.push_back(rewriteExprs(statements, toTurn));
      for (size_t position = 0; position < terms.size(); ++position) {
        const Expr& term = firstTerm[static_cast<ptrdiff_t>(position)].as<Store>()->value;
        const Expr identity = pass.reductions[position].reduction.identity();
        terms[position].push_back(toTurn(select(isColumn_, term, identity)));
      }
    }
    return turns;
  }

  void addPass(const RowPass& pass) {
    std::vector<Exprs> terms(pass.reductions.size());
    Block start;
    Block round{{takeTurns(pass, terms)}};
    Exprs sums;
    for (size_t position = 0; position < terms.size(); ++position) {
      const Reduction& reduction = pass.reductions[position].reduction;
      const bool isWide = reduction.addsFloats() && round_->bounds.max >= kMaxNarrowRounds;
      const Expr sum = sums.emplace_back(addRegisters(isWide ? DType::Float64 : reduction.dtype()));
      const Expr value = cast(sum.dtype(), combineAll(reduction, terms[position]));
      if (shape_.isLooped) {
        start.statements.emplace_back(assign(sum, cast(sum.dtype(), reduction.identity())));
      }
      round.statements.emplace_back(
          assign(sum, shape_.isLooped ? reduction.combine(sum, value) : value));
    }
    addToThread(forEachLane(start));
    addToThread(shape_.isLooped ? loopOver(round_, forEachLane(round)) : forEachLane(round));
    combineThreads(pass.reductions, sums);
  }

  /// Combines `value` among the `count` threads that are `distance` apart.
  Expr shuffleAmong(const Reduction& reduction, Expr value, int64_t count, int64_t distance) const {
    for (int64_t bit = distance; bit < count * distance; bit *= 2) {
      const Expr partner = cast(DType::Index, cast(DType::Int16, thread_) ^ bit);
      value = reduction.combine(value, apply(Op::Shuffle, {value, partner}));
    }
    return value;
  }

  Expr shareOfThread(const Reduction& reduction, const Expr& sum) const {
    Exprs lanes;
    for (int lane = 0; lane < shape_.lanes && !shape_.isOuter; ++lane) {
      lanes.push_back(load(sum->buffer, {indexConstant(lane)}));
    }
    const Expr share = cast(reduction.dtype(), shape_.isOuter ? sum : combineAll(reduction, lanes));
    // The identity can count: a sum of negative zeros is +0, and no largest value is -inf.
    return shape_.isLooped ? share : reduction.combine(reduction.identity(), share);
  }

  void combineThreads(const std::vector<RowReduction>& reductions, const Exprs& sums) {
    const int64_t distance = shape_.isOuter ? shape_.rowThreads : 1;
    const int64_t inWarp = std::clamp<int64_t>(kWarpSize / distance, 1, shape_.columnThreads);
    const int64_t warps = shape_.columnThreads / inWarp;
    const auto slotOf = [&](const Expr& warp) {
      return (warp * shape_.rowThreads + rowThread_) * rowSlots() + row_.rowSlot;
    };
    Block before;
    Block after;
    for (size_t position = 0; position < reductions.size(); ++position) {
      const auto& [reduction, result] = reductions[position];
      const Expr share = shareOfThread(reduction, sums[position]);
      before.statements.emplace_back(
          assign(result, shuffleAmong(reduction, share, inWarp, distance)));
      if (warps == 1) {
        continue;
      }
      const Buffer buffer = Buffer::flat("shared" + std::to_string(shared_.size()), result.dtype());
      shared_.push_back({buffer, indexConstant(warps * shape_.rowThreads * rowSlots())});
      before.statements.emplace_back(
          If{eq(floorMod(columnThread_, inWarp), 0),
             Store{buffer, {slotOf(floorDiv(columnThread_, inWarp))}, result}});
      const auto ofWarp = [&](const Expr& warp) { return load(buffer, {slotOf(warp)}); };
      after.statements.emplace_back(assign(result, combineWarps(reduction, warps, ofWarp)));
    }
    addToThread(forEachOwnRow(before));
    if (!after.statements.empty()) {
      endThreadLoop();
      steps_.statements.emplace_back(Barrier{});
      addToThread(forEachOwnRow(after));
    }
  }

  Expr combineWarps(const Reduction& reduction, int64_t warps,
                    const std::function<Expr(const Expr&)>& ofWarp) const {
    if (!shape_.isOuter && warps > kMaxWarpsToRead) {
      return shuffleAmong(reduction, ofWarp(floorMod(thread_, warps)), warps, 1);
    }
    Exprs values;
    for (int64_t warp = 0; warp < warps; ++warp) {
      values.push_back(ofWarp(indexConstant(warp)));
    }
    return combineAll(reduction, values);
  }

  GpuRowShape shape_;
  const Misalignments* misalignments_;
  RowPasses row_;

  Expr thread_;
  Expr lane_;
  Expr rowThread_;
  Expr columnThread_;
  Expr block_;
  Expr round_;
  Expr column_;  ///< Stands for the position in the row, which each turn fills in.
  Expr isRow_;
  Expr isColumn_;

  Expr condition_ = boolConstant(true);
  std::vector<Scratch> registers_;
  std::vector<Scratch> shared_;
  Block steps_;
  Block inThread_;  ///< Of the thread loop that has not yet ended.
};

}  // namespace

ScheduledCluster::Variant scheduleGpuRows(const ReductionNest& nest, const GpuRowShape& shape,
                                          const Misalignments& misalignments) {
  return RowScheduler(nest, shape, misalignments).schedule();
}

}  // namespace fusewire
