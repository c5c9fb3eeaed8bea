#include "loopnest/fusion/clustering.h"
#include "tests/loopnest/reduction_test.h"

namespace fusewire {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

class ReductionClustering : public ReductionTest {
 protected:
  std::vector<KernelCluster> clustersFor(const std::vector<Tensor>& outputs) {
    EXPECT_TRUE(runsCorrectly(scheduleFor(outputs)));
    return clusterStages(stages, namesOf(outputs), targets(), assume);
  }

  ReductionNest onlyNestFor(const std::vector<Tensor>& outputs) {
    const std::vector<KernelCluster> clusters = clustersFor(outputs);
    EXPECT_EQ(clusters.size(), 1);
    EXPECT_THAT(clusters.at(0).nests, IsEmpty());
    EXPECT_THAT(clusters.at(0).materializations, IsEmpty());
    return clusters.at(0).reductionNests.at(0);
  }

  /// What the first of exactly two clusters says.
  std::string splitFor(const Tensor& output) {
    const std::vector<KernelCluster> clusters = clustersFor({output});
    EXPECT_EQ(clusters.size(), 2);
    return clusters.at(0).materializations.at(0).reason;
  }

  const Tensor x = wholeNumbers(shape(6, 20));
};

TEST_F(ReductionClustering, ProducersReductionsAndConsumersShareANest) {
  const ReductionNest nest = onlyNestFor({map(minusSum(minusSum(map(x, cheap), {1}), {1}), cheap)});
  EXPECT_EQ(limitsOf(nest.rows), shape(6));
  EXPECT_EQ(limitsOf(nest.columns), shape(20));
  EXPECT_EQ(nest.reductions.size(), 2);
  EXPECT_EQ(std::ranges::count(postOrder(nest.expressions()), Op::Load, &Expr::op), 1);
}

TEST_F(ReductionClustering, AConsumerWithoutColumnsGetsThem) {
  const ReductionNest nest = onlyNestFor({map(sum(x, {0}), cheap), reduce(Reducer::Max, x, {0})});
  EXPECT_EQ(limitsOf(nest.columns), shape(6));
  EXPECT_EQ(nest.reductions.size(), 2);
  EXPECT_EQ(nest.perRow.size(), 2);
}

TEST_F(ReductionClustering, TheTermsAreStoredWhileTheyAreSummed) {
  const ReductionNest nest = onlyNestFor({x, sum(x, {0})});
  EXPECT_EQ(nest.perElement.size(), 1);
  EXPECT_EQ(nest.perRow.size(), 1);
}

TEST_F(ReductionClustering, AStatisticIsStoredBesideItsConsumer) {
  const Tensor total = sum(x, {1});
  const Tensor scale = map(total, cheap);
  EXPECT_EQ(onlyNestFor({zip(x, scale, std::multiplies()), total, scale}).perRow.size(), 2);
}

TEST_F(ReductionClustering, ADividedDimensionIsPartRowAndPartColumn) {
  const Tensor clustered =
      compute(shape(3, 2, 20), [&](const Exprs& at) { return x({at[0] * 2 + at[1], at[2]}); });
  const Tensor totals = sum(clustered, {1, 2});
  const Expr zero = indexConstant(0);
  const ReductionNest nest = onlyNestFor({compute(
      x.sizes, [&](const Exprs& at) { return x(at) - totals({floorDiv(at[0], 2), zero, zero}); })});
  EXPECT_EQ(limitsOf(nest.rows), shape(3));
  EXPECT_EQ(limitsOf(nest.columns), shape(2, 20));
}

TEST_F(ReductionClustering, EachPieceOfAJoinHasItsOwnFolds) {
  const Tensor other = wholeNumbers(shape(9, 20));
  const auto clusters = clustersFor({cat({sum(x, {1}), sum(other, {1}), input(shape(5, 1))}, 0)});
  ASSERT_EQ(clusters.size(), 1);
  EXPECT_EQ(clusters[0].reductionNests.size(), 2);
  EXPECT_EQ(clusters[0].nests.size(), 1);
}

TEST_F(ReductionClustering, AGathersCheckRunsInItsConsumer) {
  const Tensor ids = input(shape(6));
  check(ids.sizes, [&](const Exprs& at) { return lt(ids(at), 50); });
  EXPECT_EQ(onlyNestFor({minusSum(map(x, cheap), {1})}).perRow.size(), 1);
}

TEST_F(ReductionClustering, SplitsWhereRowsHaveAnotherLength) {
  EXPECT_THAT(splitFor(zip(input(shape(6, 7)), sum(x, {1}), std::plus())),
              HasSubstr("another length"));
}

TEST_F(ReductionClustering, SplitsReductionsAlongOtherDimensions) {
  EXPECT_THAT(splitFor(sum(sum(x, {1}), {0})), HasSubstr("along other dimensions"));
}

TEST_F(ReductionClustering, SplitsWhereAReductionWouldBeRepeated) {
  const Tensor totals = sum(x, {1});
  const Tensor tiled = compute(
      shape(15), [&](const Exprs& at) { return totals({floorMod(at[0], 6), indexConstant(0)}); });
  EXPECT_THAT(splitFor(tiled), HasSubstr("would repeat it"));
}

TEST_F(ReductionClustering, SplitsAReductionThatIsReadTwice) {
  const Tensor totals = sum(x, {1});
  const Expr zero = indexConstant(0);
  const Tensor pairs = compute(
      shape(6, 6), [&](const Exprs& at) { return totals({at[0], zero}) + totals({at[1], zero}); });
  EXPECT_THAT(splitFor(pairs), HasSubstr("several places"));
}

TEST_F(ReductionClustering, SplitsAJoinWithinARow) {
  EXPECT_THAT(splitFor(sum(cat({x, x}, 1), {1})), HasSubstr("cannot be cut"));
}

TEST_F(ReductionClustering, StoresAStageThatIsReadUnderACondition) {
  const Tensor padded =
      compute(shape(7, 20), [&](const Exprs& at) { return load(x.buffer, at, lt(at[0], 6)); });
  EXPECT_THAT(clustersFor({padded}).at(0).materializations.at(0).reason,
              HasSubstr("has a condition"));
}

}  // namespace
}  // namespace fusewire
