#include "loopnest/transforms/rfactor.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "loopnest/transforms/split.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/centring.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

bool needsAny(const Exprs& roots, const Exprs& results) {
  const ExprSet dependents = dependentsOf(results, roots);
  return std::ranges::any_of(roots, [&](const Expr& root) { return dependents.contains(root); });
}

/// Moves to `to` those of `from` that need none of `results`.
void moveIndependent(Stmts& from, Stmts& to, const Exprs& results) {
  Stmts staying;
  for (const Stmt& statement : from) {
    (needsAny(allExpressionsOf(statement), results) ? staying : to).push_back(statement);
  }
  from = std::move(staying);
}

/// Values that one nest stores for each of its rows, and a later one loads.
class RowStores {
 public:
  explicit RowStores(std::string name) : name_(std::move(name)) {}

  const std::vector<Scratch>& scratch() const { return scratch_; }

  /// Has `nest` store `value` for each of its rows, and returns the load of that.
  Expr add(ReductionNest& nest, const std::vector<For>& layout, const Expr& value) {
    const Buffer buffer = Buffer::flat(name_ + std::to_string(scratch_.size()), value.dtype());
    const Expr position = joinIndices(variablesOf(layout), limitsOf(layout));
    scratch_.push_back({buffer, iterationsOf(nest.rows)});
    nest.perRow.emplace_back(Store{buffer, {position}, value});
    return load(buffer, {position});
  }

  /// Has `first` compute whatever `rest` needs of its results, once for each row.
  void handOver(ReductionNest& first, ReductionNest& rest) {
    const Exprs roots = rest.expressions();
    Exprs unavailable = rest.results();
    std::ranges::copy(variablesOf(rest.columns), std::back_inserter(unavailable));
    const ExprSet later = dependentsOf(unavailable, roots);
    const ExprSet reduced = dependentsOf(first.results(), roots);
    const auto isReady = [&](const Expr& node) {
      return reduced.contains(node) && !later.contains(node) && node.dtype() != DType::Index;
    };
    ExprMap loads;
    for (const Expr& value : largestNodes(roots, isReady)) {
      loads.emplace(value, add(first, first.rows, value));
    }
    Rewriter useLoads(std::move(loads));
    rest.rewrite(useLoads);
  }

 private:
  std::string name_;
  std::vector<Scratch> scratch_;
};

class Factoriser {
 public:
  Factoriser(const ReductionNest& nest, const std::vector<size_t>& depths, Parts parts,
             std::string name)
      : name_(std::move(name)), stores_(name_), allResults_(nest.results()) {
    for (size_t depth = 0; depth < nest.columns.size(); ++depth) {
      const bool countsParts = std::ranges::count(depths, depth) == 1;
      (countsParts ? merge_ : partial_).columns.push_back(nest.columns[depth]);
    }
    requireLegal(merge_.columns.size() == depths.size(), "the depths are not those of columns");
    requireLegal(!merge_.columns.empty() && !partial_.columns.empty(), "a side has no columns");
    for (const For& loop : merge_.columns) {
      requireLegal(loop.extent->uniform, "the number of parts depends on a loop");
    }
    merge_.rows = nest.rows;
    std::vector<For> byRow = nest.rows;
    byRow.insert(byRow.end(), merge_.columns.begin(), merge_.columns.end());
    std::vector<For> byPart = merge_.columns;
    byPart.insert(byPart.end(), nest.rows.begin(), nest.rows.end());
    partial_.rows = parts == Parts::Innermost ? byRow : byPart;
    partLayout_ = parts == Parts::Outermost ? byPart : byRow;

    rest_ = nest;
    rest_.reductions.clear();
    for (const RowReduction& rowReduction : nest.reductions) {
      if (canFactor(rowReduction.reduction)) {
        merge_.reductions.push_back({merging(rowReduction.reduction), rowReduction.result});
      } else {
        rest_.reductions.push_back(rowReduction);
      }
    }
    moveIndependent(rest_.perElement, partial_.perElement, allResults_);
    moveIndependent(rest_.perRow, merge_.perRow, rest_.results());
    stores_.handOver(merge_, rest_);
  }

  Factored result() const { return {partial_, merge_, rest_, stores_.scratch()}; }

 private:
  bool canFactor(const Reduction& reduction) const {
    Exprs varying = reduction.operands;
    if (varying.size() > 1) {
      varying.erase(varying.begin() + 1);
    }
    return !needsAny(varying, allResults_) && !needsAny(reduction.operands, rest_.results());
  }

  /// A part's result, as `partial_` and as `merge_` see it.
  struct PartResult {
    Expr inPartial;
    Expr inMerge;
  };

  PartResult ofPart(const Reduction& reduction) {
    const auto known = std::ranges::find(partial_.reductions, reduction, &RowReduction::reduction);
    if (known != partial_.reductions.end()) {
      return {known->result, loads_.at(known->result)};
    }
    const Expr result =
        placeholder(fmt::format("{}part{}", name_, loads_.size()), reduction.dtype());
    partial_.reductions.push_back({reduction, result});
    return {result, loads_[result] = stores_.add(partial_, partLayout_, result)};
  }

  /// The reduction over the parts that gives what `whole` gives over all columns.
  Reduction merging(const Reduction& whole) {
    const Exprs& operands = whole.operands;
    if (!needsAny(operands, allResults_)) {
      return {combinerOf(whole.reducer), {ofPart(whole).inMerge}};
    }
    if (whole.reducer == Reducer::Exponentials) {
      const PartResult shift = ofPart({Reducer::Largest, {operands[0]}});
      const PartResult sum = ofPart({whole.reducer, {operands[0], shift.inPartial}});
      return {Reducer::Sum, {sum.inMerge * apply(Op::Exp, {shift.inMerge - operands[1]})}};
    }
    if (whole.reducer == Reducer::ArgMax || whole.reducer == Reducer::ArgMin) {
      const Reducer extreme = whole.reducer == Reducer::ArgMax ? Reducer::Max : Reducer::Min;
      const PartResult best = ofPart({extreme, {operands[0]}});
      const PartResult where = ofPart({whole.reducer, {operands[0], best.inPartial, operands[2]}});
      return {whole.reducer, {best.inMerge, operands[1], where.inMerge}};
    }
    return {Reducer::Sum, {deviationsOfPart(whole)}};
  }

  /// Welford's update for a whole part at once, as Chan, Golub and LeVeque give it. A part's centre
  /// is rounded, so the deviations from it do not quite add up to 0.
  Expr deviationsOfPart(const Reduction& whole) {
    const Expr& value = whole.operands[0];
    Expr terms = indexConstant(1);
    for (const For& loop : partial_.columns) {
      terms = terms * loop.extent;
    }
    const Expr count = cast(value.dtype(), terms);
    const PartResult sum = ofPart({Reducer::Sum, {centreTerm(value)}});
    const Exprs aboutOwnCentre = {value, centreOf(sum.inPartial, count)};
    const Expr ownCentre = centreOf(sum.inMerge, count);
    const Expr distance = ownCentre - whole.operands[1];
    const Expr deviations = ofPart({Reducer::Deviations, aboutOwnCentre}).inMerge;
    if (whole.reducer == Reducer::Deviations) {
      return deviations + count * distance;
    }
    const Expr squares = ofPart({Reducer::SquaredDeviations, aboutOwnCentre}).inMerge;
    const Expr scale = deviationScale(whole.operands[1]);
    const Expr rescaling = scale / deviationScale(ownCentre);
    return squares * rescaling * rescaling +
           distance * scale * ((deviations * 2 + count * distance) * scale);
  }

  std::string name_;
  RowStores stores_;
  Exprs allResults_;
  ReductionNest partial_;
  ReductionNest merge_;
  ReductionNest rest_;
  std::vector<For> partLayout_;
  ExprMap loads_;  ///< Of the results of `partial_`.
};

}  // namespace

Factored rfactor(const ReductionNest& nest, const std::vector<size_t>& depths, Parts parts,
                 const std::string& name) {
  requireLegal(!nest.reductions.empty(), "there is no reduction");
  return Factoriser(nest, depths, parts, name).result();
}

Distributed distribute(const ReductionNest& nest, const std::string& name) {
  Distributed result{.first = nest, .second = {.rows = nest.rows, .columns = nest.columns}};
  std::swap(result.first.perElement, result.second.perElement);
  RowStores stores(name);
  stores.handOver(result.first, result.second);
  result.scratch = stores.scratch();
  return result;
}

Factored rfactorChunks(const ReductionNest& nest, size_t depth, const Expr& factor, Parts parts,
                       const std::string& name) {
  requireLegal(depth < nest.columns.size(), "the depth is not that of a column");
  ReductionNest split = nest;
  const For& loop = nest.columns[depth];
  const auto [chunks, withinChunk] = splitHeader(loop, factor);
  const Expr& chunk = chunks.variable;
  const Expr& within = withinChunk.variable;
  Rewriter toChunks(ExprMap{{loop.variable, chunk * factor + within}});
  split.rewrite(toChunks);
  split.columns[depth] = withinChunk;
  split.columns.insert(split.columns.begin() + static_cast<ptrdiff_t>(depth), chunks);

  std::vector<size_t> depths(depth + 1);
  std::iota(depths.begin(), depths.end(), 0);
  Factored result = rfactor(split, depths, parts, name);

  Rewriter fromChunks(
      ExprMap{{chunk, floorDiv(loop.variable, factor)}, {within, floorMod(loop.variable, factor)}});
  result.rest.rewrite(fromChunks);
  result.rest.columns = nest.columns;
  return result;
}

}  // namespace fusewire
