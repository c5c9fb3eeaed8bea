#include "loopnest/schedulers/cpu/rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "loopnest/analysis/cost.h"
#include "loopnest/schedulers/common/canonical_reduction.h"
#include "loopnest/schedulers/common/cascade_sum.h"
#include "loopnest/schedulers/cpu/threads.h"
#include "loopnest/schedulers/cpu/vectors.h"
#include "loopnest/transforms/bind.h"
#include "loopnest/transforms/precompute.h"
#include "loopnest/transforms/split.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

/// What a thread's stack can spare for the rows' caches.
constexpr int64_t kMaxStackBytes = 256 << 10;
/// A sum of two loads is worth keeping, and one converted load is not.
constexpr int64_t kMinCachedCost = 3;

/// A pass that costs less is bound by the latency of its additions, and gets four accumulators.
constexpr int64_t kMaxLatencyBoundCost = 6;
/// A row must fill more than this many steps for each further accumulator to pay for combining it.
constexpr int64_t kMinStepsPerRow = 4;

/// Of a strip. The widest is a page of floats, which suits the prefetchers.
constexpr int64_t kWideStrip = 1024;
constexpr int64_t kNarrowStrip = 64;
constexpr int64_t kCachedStripElements = 1 << 14;
constexpr int64_t kEnoughStrips = 8;

/// A scalar function of a row's results takes as long as summing a few hundred terms. So for rows
/// up to this length, such work runs in vectors across a strip of rows.
constexpr int64_t kLongestRowWithVectorFinish = 1024;
constexpr int64_t kFinishedStrip = 16;

/// The rows and their caches then fit in the second-level cache together.
int64_t maxCacheBytes(const Target& target) {
  return std::min(kMaxStackBytes, target.secondLevelCacheBytes / 2);
}

std::vector<Scratch> withElements(const std::vector<Buffer>& buffers, int64_t elements) {
  std::vector<Scratch> scratch;
  for (const Buffer& buffer : buffers) {
    scratch.push_back({buffer, indexConstant(elements)});
  }
  return scratch;
}

int64_t longestRow(const ReductionNest& nest, const CpuRowOptions& options) {
  return std::min(options.maxLength, iterationsOf(nest.columns)->bounds.max);
}

Expr positionInRow(const ReductionNest& nest) {
  return joinIndices(variablesOf(nest.columns), limitsOf(nest.columns));
}

Stmt shareRows(std::vector<For> loops, size_t depth, const Stmt& body, const ReductionNest& nest,
               const Assumptions& assume) {
  loops.insert(loops.end(), nest.columns.begin(), nest.columns.end());
  Exprs work = nest.expressions();
  for (const RowReduction& rowReduction : nest.reductions) {
    work.push_back(
        rowReduction.reduction.combine(rowReduction.result, rowReduction.reduction.term()));
  }
  return shareAmongThreads(loops, depth, body, work, assume);
}

/// The two loops are the parts of the innermost row loop, and `strip` is the body of the first.
Stmt shareStrips(const For& strips, const For& withinStrip, const Stmt& strip,
                 const ReductionNest& nest, const Assumptions& assume) {
  std::vector<For> loops = nest.rows;
  loops.back() = strips;
  loops.push_back(withinStrip);
  return shareRows(loops, nest.rows.size(), strip, nest, assume);
}

class InnerScheduler {
 public:
  InnerScheduler(const ReductionNest& nest, const CpuRowOptions& options)
      : nest_(&nest),
        options_(&options),
        length_(longestRow(nest, options)),
        row_(splitIntoPasses(nest, {maxCacheBytes(options.target) / length_, kMinCachedCost},
                             options.name)) {}

  Stmt scheduleRow() {
    return allocateLocally(withElements(row_.rowValues, 1),
                           schedulePasses(row_.passes, indexConstant(0)));
  }

  bool hasCostlyFinish() const {
    const RowPass& last = row_.passes.back();
    const auto isCostly = [](const Expr& node) {
      return isApproximate(node.op()) && !node->uniform;
    };
    return !last.hasLoop() && std::ranges::any_of(allNodesOf(Block{last.before}), isCostly);
  }

  /// Takes the rows of a strip one by one, and then finishes them all in vectors. `rows` is the
  /// loop within the strip, and `position` its place in the innermost row loop.
  Stmt scheduleStrip(const For& rows, const Expr& position) {
    const auto forEachRow = [&](std::span<const RowPass> passes) {
      const Stmt body = schedulePasses(passes, rows.variable);
      return Nest{{rows}, substitute(body, {{nest_->rows.back().variable, position}})};
    };
    const std::span<const RowPass> passes = row_.passes;
    const Nest reduce = forEachRow(passes.first(passes.size() - 1));
    const Nest finish = forEachRow(passes.last(1));
    const VectorShape shape = chooseVectorShape(finish.body, {rows.variable}, options_->target);
    return allocateLocally(withElements(row_.rowValues, kFinishedStrip),
                           Block{{reduce.toStmt(), vectorizeLoop(finish.toStmt(), shape)}});
  }

 private:
  Stmt schedulePasses(std::span<const RowPass> passes, const Expr& rowSlot) {
    const ExprMap slots = {{row_.rowSlot, rowSlot}, {row_.elementSlot, positionInRow(*nest_)}};
    Block steps;
    for (RowPass pass : passes) {
      Rewriter toSlots(slots);
      pass.rewrite(toSlots);
      steps.statements.emplace_back(Block{pass.before});
      if (pass.hasLoop()) {
        steps.statements.push_back(schedulePass(pass));
      }
    }
    const bool usesCaches = std::ranges::any_of(passes, &RowPass::hasLoop);
    return usesCaches ? allocateLocally(withElements(row_.caches, length_), steps) : Stmt(steps);
  }

  VectorShape chooseShape(const RowPass& pass) const {
    const Stmt work = pass.workPerElement();
    VectorShape shape = chooseVectorShape(work, {nest_->columns.back().variable}, options_->target);
    if (!pass.reductions.empty() && costOf(allNodesOf(work)) <= kMaxLatencyBoundCost) {
      shape.lanes = shape.nativeLanes * (pass.reductions.size() == 1 ? 4 : 2);
    }
    const int64_t run = std::min(length_, nest_->columns.back().variable->limit->bounds.max);
    while (shape.lanes > shape.nativeLanes && shape.lanes * kMinStepsPerRow >= run) {
      shape.lanes /= 2;
    }
    while (shape.lanes / 2 >= run) {
      shape.nativeLanes = shape.lanes /= 2;
    }
    return shape;
  }

  Stmt schedulePass(const RowPass& pass) {
    const VectorShape shape = chooseShape(pass);
    const Expr lane = loopVariable("lane", indexConstant(shape.lanes));
    const CascadeSum::Layout layout{
        .slot = lane,
        .columnsPerStep = shape.lanes,
        .forEachSlot =
            [&](const Stmt& body) { return vectorize(loopOver(lane, body), shape.lanes); },
        .innermostLoop = [&](const Stmt& loop) { return vectorizeByLane(loop, shape, lane); }};
    const int64_t run = std::min(length_, nest_->columns.back().variable->limit->bounds.min);
    const bool isOneLoop = nest_->columns.size() == 1;
    const int64_t termsPerStep = isOneLoop ? shape.lanes : std::clamp<int64_t>(run, 1, shape.lanes);
    const CascadeSum cascade(pass, layout, length_ / termsPerStep, freshName());

    Block steps{{cascade.run(nest_->columns)}};
    for (size_t position = 0; position < pass.reductions.size(); ++position) {
      steps.statements.push_back(
          combineLanes(pass.reductions[position], cascade.total(position)->buffer, shape.lanes));
    }
    return allocateLocally(withElements(cascade.buffers(), shape.lanes), steps);
  }

  /// Vectorises `loop`, whose iterations share nothing but the accumulators at `lane`.
  static Stmt vectorizeByLane(const Stmt& loop, const VectorShape& shape, const Expr& lane) {
    For independent = unboundLoop(loop);
    const LoopKind kind = std::exchange(independent.kind, LoopKind::Unordered);
    return rewriteStmts(vectorizeLoop(independent, shape), [&](const Stmt& stmt) -> Stmt {
      if (stmt.as<For>() == nullptr) {
        return stmt;
      }
      For part = *stmt.as<For>();
      if (part.kind == LoopKind::Vector) {
        part.body = substitute(part.body, {{lane, part.variable}});
      } else {
        part.kind = kind;
      }
      return part;
    });
  }

  /// Combines the two halves of `source` until one value is left.
  Stmt combineLanes(const RowReduction& rowReduction, const Buffer& source, int lanes) {
    if (lanes == 1) {
      return assign(rowReduction.result,
                    cast(rowReduction.result.dtype(), load(source, {indexConstant(0)})));
    }
    const int half = lanes / 2;
    const Expr lane = loopVariable("lane", indexConstant(half));
    const Buffer halved = Buffer::flat(freshName(), source.dtype);
    const Expr value =
        rowReduction.reduction.combine(load(source, {lane}), load(source, {lane + half}));
    const Stmt loop = loopOver(lane, Store{halved, {lane}, value});
    return Allocate{halved, half,
                    Block{{half == 1 ? loop : vectorize(loop, half),
                           combineLanes(rowReduction, halved, half)}}};
  }

  std::string freshName() { return fmt::format("{}lanes{}_", options_->name, names_++); }

  const ReductionNest* nest_;
  const CpuRowOptions* options_;
  int64_t length_;
  RowPasses row_;
  int names_ = 0;
};

/// Wide for memory's sake, unless that leaves too few for the threads, or the strip would not stay
/// in cache from one pass to the next.
int64_t chooseStripWidth(const ReductionNest& nest, const Assumptions& assume) {
  const For& across = nest.rows.back();
  const bool streams = std::ranges::any_of(accessesAlongRow(nest), [&](const Access& access) {
    return contains(access.address(), across.variable);
  });
  const int64_t rows = assume.estimate(iterationsOf(nest.rows));
  const int64_t length = assume.estimate(iterationsOf(nest.columns));
  const bool rereads = countPasses(nest) > 1;
  int64_t width = streams ? kWideStrip : kNarrowStrip;
  while (width > kNarrowStrip &&
         (rows < width * kEnoughStrips || (rereads && width * length > kCachedStripElements))) {
    width /= 2;
  }
  return std::min(width, across.extent->bounds.max);
}

}  // namespace

Stmt scheduleOneRow(const ReductionNest& nest, const CpuRowOptions& options) {
  return InnerScheduler(nest, options).scheduleRow();
}

Stmt scheduleInnerReduction(const ReductionNest& nest, const CpuRowOptions& options,
                            const Assumptions& assume) {
  InnerScheduler scheduler(nest, options);
  const bool hasManyShortRows =
      !nest.rows.empty() && assume.estimate(nest.rows.back().extent) >= kFinishedStrip &&
      assume.estimate(iterationsOf(nest.rows)) >= kFinishedStrip * kEnoughStrips &&
      assume.estimate(iterationsOf(nest.columns)) <= kLongestRowWithVectorFinish;
  if (!hasManyShortRows || !scheduler.hasCostlyFinish()) {
    return shareRows(nest.rows, nest.rows.size(), scheduler.scheduleRow(), nest, assume);
  }
  const auto [strips, withinStrip] = splitHeader(nest.rows.back(), indexConstant(kFinishedStrip));
  const Expr position = strips.variable * kFinishedStrip + withinStrip.variable;
  const Stmt strip = scheduler.scheduleStrip(withinStrip, position);
  return shareStrips(strips, withinStrip, strip, nest, assume);
}

Stmt scheduleOuterReduction(const ReductionNest& nest, const CpuRowOptions& options,
                            const Assumptions& assume) {
  const int64_t width = chooseStripWidth(nest, assume);
  const int64_t length = longestRow(nest, options);
  const auto [strips, withinStrip] = splitHeader(nest.rows.back(), indexConstant(width));
  const RowPasses row = splitIntoPasses(
      nest,
      {maxCacheBytes(options.target) / width / length, kMinCachedCost, nest.rows.back().variable},
      options.name);
  const Expr& slot = withinStrip.variable;
  Rewriter toStrips(ExprMap{{nest.rows.back().variable, strips.variable * width + slot},
                            {row.rowSlot, slot},
                            {row.elementSlot, positionInRow(nest) * width + slot}});
  const auto forEachRow = [&, loop = withinStrip](const Stmt& body) {
    VectorShape shape = chooseVectorShape(body, {slot}, options.target);
    if (loop.extent.is(kNarrowStrip) && costOf(allNodesOf(body)) <= kMaxLatencyBoundCost) {
      shape.copies = static_cast<int>(kNarrowStrip) / shape.lanes;  // Its sums stay in registers.
    }
    return vectorizeLoop(Nest{{loop}, body}.toStmt(), shape);
  };
  const CascadeSum::Layout layout{
      .slot = slot, .forEachSlot = forEachRow, .innermostLoop = [&](const Stmt& loop) {
        return atDepth(loop, 1, forEachRow);
      }};

  Block steps;
  for (RowPass pass : row.passes) {
    pass.rewrite(toStrips);
    if (!pass.before.empty()) {
      steps.statements.push_back(forEachRow(Block{pass.before}));
    }
    if (!pass.hasLoop()) {
      continue;
    }
    const std::string name = fmt::format("{}pass{}", options.name, steps.statements.size());
    const CascadeSum cascade(pass, layout, length, name);
    Stmts finish;
    for (size_t position = 0; position < pass.reductions.size(); ++position) {
      const Expr& result = pass.reductions[position].result;
      finish.emplace_back(assign(result, cast(result.dtype(), cascade.total(position))));
    }
    const Block whole{
        {cascade.run(nest.columns), finish.empty() ? Stmt() : forEachRow(Block{finish})}};
    steps.statements.push_back(allocateLocally(withElements(cascade.buffers(), width), whole));
  }
  Stmt strip = allocateLocally(withElements(row.rowValues, width), steps);
  if (!row.caches.empty()) {
    strip = allocateLocally(withElements(row.caches, length * width), strip);
  }
  return shareStrips(strips, withinStrip, strip, nest, assume);
}

}  // namespace fusewire
