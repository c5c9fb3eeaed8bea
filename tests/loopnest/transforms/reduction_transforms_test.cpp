#include "loopnest/transforms/compute_at.h"
#include "loopnest/transforms/rfactor.h"
#include "tests/loopnest/loop_test.h"

namespace fusewire {
namespace {

std::string toString(const ReductionNest& nest) {
  const auto headers = [](const std::vector<For>& loops) {
    std::string text;
    for (const For& loop : loops) {
      text += loop.variable->name + " < " + toString(loop.extent) + "; ";
    }
    return text;
  };
  std::string text = "rows: " + headers(nest.rows) + "columns: " + headers(nest.columns);
  for (const RowReduction& rowReduction : nest.reductions) {
    text += toString(rowReduction.result) + " reduces " + toString(rowReduction.reduction.term()) +
            "; ";
  }
  return text + toString(Block{nest.perElement}) + toString(Block{nest.perRow});
}

class ReductionTransforms : public LoopTest {
 protected:
  /// t[i0] = the sum of a[i0, r] over `length` terms.
  Stage rowSums(const Expr& length) const {
    const Exprs row = variablesFor(Exprs{n});
    const Expr r = loopVariable("r", length);
    const Expr term = load(a, {row[0], r});
    return {.buffer = t,
            .sizes = {n},
            .pieces = {{{zero}, row, term}},
            .kind = Reduce{{Reducer::Sum, {term}}, {r}}};
  }

  /// b[i, j] = a[i, j] / divisor
  ReductionNest dividedBy(const Expr& divisor, std::vector<RowReduction> reductions = {}) const {
    return {.rows = {loopOver(i, {})},
            .columns = {loopOver(j, {})},
            .reductions = std::move(reductions),
            .perElement = {Store{b, {i, j}, element / divisor}}};
  }

  const Expr eight = indexConstant(8);
  const Buffer t = Buffer::flat("t", DType::Float32);
  const Expr element = load(a, {i, j});
  const Expr first = placeholder("first", DType::Float32);
  const Expr second = placeholder("second", DType::Float32);
};

TEST_F(ReductionTransforms, ComputeAtMakesAFoldOfALoad) {
  EXPECT_PRINTS(computeAt(dividedBy(load(t, {i})), rowSums(m)),
                "rows: i < n; columns: j < m; t reduces a[i, j]; b[i, j] = a[i, j] / t;");
}

TEST_F(ReductionTransforms, ComputeAtRefusesWhatIsNotOneElementARow) {
  const Stage sums = rowSums(m);
  EXPECT_REFUSED(computeAt(dividedBy(load(t, {j})), sums), "varies along the row");
  EXPECT_REFUSED(computeAt(dividedBy(load(t, {i}) + load(t, {zero})), sums), "just one element");
  EXPECT_REFUSED(computeAt(dividedBy(load(t, {i}, lt(i, 5))), sums), "predicated");
  EXPECT_REFUSED(computeAt(dividedBy(load(t, {i})), rowSums(m + 1)), "not as many");
}

TEST_F(ReductionTransforms, RfactorSumsChunksAndThenTheirSums) {
  const ReductionNest nest = dividedBy(first, {{{Reducer::Sum, {element}}, first}});
  const Factored factored = rfactorChunks(nest, 0, eight, Parts::Outermost, "p");
  EXPECT_PRINTS(factored.partial, R"(
      rows: j_outer < (m + 7) / 8; i < n; columns: j_inner < min(8, j_outer * -8 + m);
      ppart0 reduces a[i, j_inner + j_outer * 8];
      p0[i + j_outer * n] = ppart0;)");
  EXPECT_PRINTS(factored.merge, R"(
      rows: i < n; columns: j_outer < (m + 7) / 8;
      first reduces p0[i + j_outer * n];
      p1[i] = first;)");
  EXPECT_PRINTS(factored.rest, "rows: i < n; columns: j < m; b[i, j] = a[i, j] / p1[i];");
}

TEST_F(ReductionTransforms, RfactorTakesAReductionWithItsCentreOrShift) {
  for (const Reducer reducer : {Reducer::Exponentials, Reducer::SquaredDeviations}) {
    const Reducer base = reducer == Reducer::Exponentials ? Reducer::Largest : Reducer::Sum;
    const ReductionNest nest =
        dividedBy(second, {{{base, {element}}, first}, {{reducer, {element, first}}, second}});
    const Factored factored = rfactorChunks(nest, 0, eight, Parts::Innermost, "p");
    EXPECT_EQ(factored.merge.reductions.size(), 2);
    EXPECT_TRUE(factored.rest.reductions.empty());
  }
}

TEST_F(ReductionTransforms, RfactorLeavesAFoldWhoseTermsNeedAWholeRow) {
  const ReductionNest nest = dividedBy(
      second, {{{Reducer::Max, {element}}, first}, {{Reducer::Sum, {element * first}}, second}});
  EXPECT_PRINTS(rfactorChunks(nest, 0, eight, Parts::Innermost, "p").rest,
                "rows: i < n; columns: j < m; second reduces a[i, j] * p1[i]; "
                "b[i, j] = a[i, j] / second;");
}

TEST_F(ReductionTransforms, RfactorRefusesWhatLeavesNoReduction) {
  const ReductionNest nest = dividedBy(first, {{{Reducer::Sum, {element}}, first}});
  EXPECT_REFUSED(rfactor(nest, {0}, Parts::Innermost, "p"), "no columns");
  EXPECT_REFUSED(rfactor(nest, {1}, Parts::Innermost, "p"), "not those of columns");
  EXPECT_REFUSED(rfactor(dividedBy(element), {0}, Parts::Innermost, "p"), "no reduction");
}

}  // namespace
}  // namespace fusewire
