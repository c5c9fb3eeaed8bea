#include "loopnest/analysis/dependence.h"

#include "tests/loopnest/loop_test.h"

namespace fusewire {
namespace {

class Dependence : public LoopTest {
 protected:
  /// The buffer on which iterations over `variable` may conflict, or "none".
  static std::string conflict(const Expr& variable, Stmt body) {
    return findCarriedDependence(loopOver(variable, std::move(body))).value_or("none");
  }

  const Expr k = counter("k", 8);
};

TEST_F(Dependence, IterationsMayShareWhatTheyOnlyRead) {
  EXPECT_EQ(conflict(i, put(i, xAt(zero) + xAt(i + 1))), "none");
}

TEST_F(Dependence, AnIterationMayUpdateItsOwnElement) {
  EXPECT_EQ(conflict(i, put(i, yAt(i) * 2)), "none");
  EXPECT_EQ(conflict(i, put(n - 1 - i, yAt(n - 1 - i) * 2)), "none");
}

TEST_F(Dependence, FindsReadsAfterWritesAndWritesAfterEither) {
  EXPECT_EQ(conflict(i, put(i + 1, yAt(i))), "y");
  EXPECT_EQ(conflict(i, put(i, yAt(i + 1))), "y");
  EXPECT_EQ(conflict(i, put(zero, xAt(i))), "y");
  EXPECT_EQ(conflict(i, Block{{copy(i), copy(i + 1)}}), "y");
  EXPECT_EQ(conflict(i, put(i, yAt(n - 1 - i))), "y");
}

TEST_F(Dependence, FindsReadsInConditionsAndExtents) {
  EXPECT_EQ(conflict(i, If{lt(yAt(zero), 0), copy(i)}), "y");
  const For counted = withExtent(loopOver(j, Check{lt(xAt(j), 0)}), load(table, {zero}));
  EXPECT_EQ(conflict(i, Block{{counted, Store{table, {i}, i}}}), "table");
}

TEST_F(Dependence, SeparatesRangesThatDoNotOverlap) {
  EXPECT_EQ(conflict(k, put(k + 8, yAt(k))), "none");
  EXPECT_EQ(conflict(k, put(k + 7, yAt(k))), "y");
  EXPECT_EQ(conflict(i, put(i + n, yAt(i))), "none");
  EXPECT_EQ(conflict(i, put(i + m, yAt(i))), "y");
}

TEST_F(Dependence, SeparatesInterleavedElements) {
  EXPECT_EQ(conflict(i, put(i * 2, yAt(i * 2 + 1))), "none");
  EXPECT_EQ(conflict(i, put(i * 2, yAt(i * 2 + 2))), "y");
  EXPECT_EQ(conflict(i, put(i * 2, yAt(i))), "y");
}

TEST_F(Dependence, SeparatesRowsThatAreNoLongerThanTheirPitch) {
  EXPECT_EQ(conflict(i, loopOver(k, copy(i * 8 + k))), "none");
  EXPECT_EQ(conflict(i, loopOver(k, copy(i * 7 + k))), "y");
  EXPECT_EQ(conflict(i, loopOver(j, copy(i * m + j))), "none");
  EXPECT_EQ(conflict(j, loopOver(i, copy(i * m + j))), "none");
  EXPECT_EQ(conflict(i, loopOver(j, copy(i * n + j))), "y");
}

TEST_F(Dependence, AStrideThatMayBeZeroSeparatesNothing) {
  EXPECT_EQ(conflict(i, copy(i * m)), "none");
  EXPECT_EQ(conflict(i, copy(i * symbol("stride", DType::Index, {.min = 0}))), "y");
}

TEST_F(Dependence, OneDimensionThatDiffersIsEnough) {
  const Store alongRow{b, {i, j + 1}, load(b, {i, j})};
  EXPECT_EQ(conflict(i, loopOver(j, alongRow)), "none");
  EXPECT_EQ(conflict(j, alongRow), "b");
}

TEST_F(Dependence, TwoLayoutsOfOneBufferConflict) {
  const Buffer transposed{"b", DType::Float32, {one, m}};
  EXPECT_EQ(conflict(i, Store{b, {i, zero}, load(transposed, {i, zero})}), "b");
}

TEST_F(Dependence, IndicesThatRepeatOrAreLoadedConflict) {
  EXPECT_EQ(conflict(i, copy(floorDiv(i, 2))), "y");
  EXPECT_EQ(conflict(i, copy(floorMod(i, 2))), "y");
  EXPECT_EQ(conflict(i, copy(load(table, {i}))), "y");
  EXPECT_EQ(conflict(i, copy(load(table, {i}) + i)), "y");
  EXPECT_EQ(conflict(i, copy(load(table, {zero}) + i)), "none");
}

TEST_F(Dependence, AtomicAdditionsConflictOnlyWithOtherAccesses) {
  const Store add{y, {load(table, {i})}, xAt(i), StoreKind::AtomicAdd};
  EXPECT_EQ(conflict(i, add), "none");
  EXPECT_EQ(conflict(i, Block{{add, Store{z, {i}, yAt(i)}}}), "y");
}

TEST_F(Dependence, EachIterationHasItsOwnLocalMemory) {
  const Block throughZ{{Store{z, {zero}, xAt(i)}, put(i, load(z, {zero}))}};
  EXPECT_EQ(conflict(i, Allocate{z, 1, throughZ}), "none");
  EXPECT_EQ(conflict(i, throughZ), "z");
}

TEST_F(Dependence, AnIndexFromLocalMemoryDiffersBetweenIterations) {
  const Block allToFirst{{Store{table, {zero}, -i}, copy(load(table, {zero}) + i)}};
  EXPECT_EQ(conflict(i, Allocate{table, 1, allToFirst}), "y");
}

TEST_F(Dependence, ALoneIterationHasNoConflict) {
  EXPECT_EQ(conflict(counter("once", 1), put(zero, yAt(zero))), "none");
}

TEST_F(Dependence, TrustsTheKindOfALoop) {
  const For scatter = loopOver(i, LoopKind::Unordered, copy(load(table, {i})));
  EXPECT_FALSE(findCarriedDependence(scatter).has_value());
}

TEST_F(Dependence, BetweenTwoStatementsIgnoresConflictsWithinEach) {
  const Store scan = put(i + 1, yAt(i));
  EXPECT_FALSE(findCarriedDependence(i, scan, Store{z, {i}, yAt(i + 1)}).has_value());
  EXPECT_EQ(findCarriedDependence(i, scan, Store{z, {i}, yAt(i + 2)}).value_or("none"), "y");
}

}  // namespace
}  // namespace fusewire
