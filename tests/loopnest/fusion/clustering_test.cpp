#include "loopnest/fusion/clustering.h"

#include "tests/loopnest/loop_test.h"
#include "tests/loopnest/stage_builder.h"

namespace fusewire {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Names = std::unordered_set<std::string>;

class Clustering : public StageTest {
 protected:
  std::vector<KernelCluster> clustersFor(const std::vector<Tensor>& outputs) {
    EXPECT_TRUE(runsCorrectly(scheduleFor(outputs)));
    return clusterStages(stages, namesOf(outputs), targets(), assume);
  }

  /// What each cluster stores, in the order in which they run.
  std::vector<Names> storedFor(const std::vector<Tensor>& outputs) {
    std::vector<Names> stored;
    for (const KernelCluster& cluster : clustersFor(outputs)) {
      stored.emplace_back();
      for (const Stage* stage : cluster.stored) {
        stored.back().insert(stage->buffer.name);
      }
    }
    return stored;
  }

  /// The nests of the only cluster, as one block.
  Stmt nestsFor(const std::vector<Tensor>& outputs) {
    const std::vector<KernelCluster> clusters = clustersFor(outputs);
    EXPECT_EQ(clusters.size(), 1);
    return Block{clusters.at(0).nests};
  }

  /// The sums of `width` neighbours.
  Tensor windowSums(const Tensor& tensor, int width) {
    return compute(shape(tensor.sizes[0] - (width - 1)), [&](const Exprs& at) {
      Expr sum = tensor(at);
      for (int offset = 1; offset < width; ++offset) {
        sum = sum + tensor({at[0] + offset});
      }
      return sum;
    });
  }

  Tensor reversed(const Tensor& tensor) {
    return compute(tensor.sizes,
                   [&](const Exprs& at) { return tensor({tensor.sizes[0] - 1 - at[0]}); });
  }

  const Tensor x = input(shape(64));
};

TEST_F(Clustering, InlinesAChainIntoOneNest) {
  const Tensor out = map(map(x, cheap), [](const Expr& value) { return value * value; });
  EXPECT_PRINTS(nestsFor({out}), "for (i0 < 64) { t1[i0] = (in0[i0] + 1.0f) * (in0[i0] + 1.0f); }");
}

TEST_F(Clustering, InlinesACheapProducerThatIsReadSeveralTimes) {
  const Tensor out = windowSums(map(x, cheap), 3);
  EXPECT_THAT(storedFor({out}), ElementsAre(namesOf({out})));
}

TEST_F(Clustering, InlinesACostlyProducerThatIsReadOnce) {
  const Tensor out = reversed(map(x, costly));
  EXPECT_THAT(storedFor({out}), ElementsAre(namesOf({out})));
}

TEST_F(Clustering, StoresACostlyProducerThatIsReadManyTimes) {
  for (const Device each : {kCpu, kGpu}) {
    device = each;
    const Tensor producer = map(x, costly);
    const Tensor out = windowSums(producer, 8);
    EXPECT_THAT(storedFor({out}), ElementsAre(namesOf({producer}), namesOf({out})));
  }
}

TEST_F(Clustering, LeavesOutWhatNothingNeeds) {
  const Tensor out = map(x, cheap);
  map(map(out, costly), cheap);
  EXPECT_THAT(storedFor({out}), ElementsAre(namesOf({out})));
  EXPECT_THAT(storedFor({}), IsEmpty());
}

TEST_F(Clustering, OutputsOfOneShapeShareTheirLoops) {
  const Tensor first = map(x, cheap);
  const Tensor second = map(first, [](const Expr& value) { return -value; });
  EXPECT_PRINTS(nestsFor({first, second}),
                "for (i0 < 64) { t1[i0] = -(in0[i0] + 1.0f); t0[i0] = in0[i0] + 1.0f; }");
}

TEST_F(Clustering, DimensionsOfSizeOneNeedNoLoop) {
  const Tensor column = compute(shape(64, 1), [&](const Exprs& at) { return x({at[0]}); });
  const Tensor row = compute(shape(1, 64), [&](const Exprs& at) { return x({at[1]}); });
  EXPECT_PRINTS(nestsFor({column, row}),
                "for (i0 < 64) { t1[0, i0] = in0[i0]; t0[i0, 0] = in0[i0]; }");
}

TEST_F(Clustering, OutputsOfOtherShapesLayoutsOrDevicesStayApart) {
  const Tensor matrix = input(shape(8, 8));
  const Tensor vector = map(x, cheap);
  const Tensor rowMajor = compute(matrix.sizes, matrix);
  const Tensor columnMajor = compute(matrix.sizes, matrix, {1, 0});
  device = kGpu;
  const Tensor onGpu = map(x, cheap);
  EXPECT_EQ(storedFor({vector, rowMajor, columnMajor, onGpu}).size(), 4);
}

TEST_F(Clustering, AnOutputThatIsReadElsewhereIsCompleteFirst) {
  const Tensor first = map(x, costly);
  const Tensor second = reversed(first);
  EXPECT_THAT(storedFor({first, second}), ElementsAre(namesOf({first}), namesOf({second})));
}

TEST_F(Clustering, ACheckRunsThoughNothingReadsIt) {
  check(x.sizes, [&](const Exprs& at) { return lt(x(at), 50); });
  EXPECT_PRINTS(nestsFor({}), "for (i0 < 64) { check(in0[i0] < 50.0f); }");
  const Tensor out = map(x, cheap);
  EXPECT_EQ(countOf<For>(nestsFor({out})), 1);
}

TEST_F(Clustering, RepeatedStencilsDoNotGrowExponentially) {
  constexpr size_t kSteps = 40;
  Tensor result = x;
  for (size_t step = 0; step < kSteps; ++step) {
    result = windowSums(result, 2);
  }
  size_t additions = 0;
  for (const KernelCluster& cluster : clustersFor({result})) {
    additions += countOf(Block{cluster.nests}, Op::Add);
  }
  EXPECT_LT(additions, kSteps * kSteps);
}

TEST_F(Clustering, AJoinBecomesRegionsWithNoTestPerElement) {
  const Tensor out = map(cat({x, input(shape(3))}, 0), cheap);
  EXPECT_PRINTS(nestsFor({out}), R"(
      for (i0 < 64) { t1[i0] = in0[i0] + 1.0f; }
      for (i0 < 3) { t1[i0 + 64] = in1[i0] + 1.0f; })");
}

TEST_F(Clustering, AJoinOfSymbolicSizesNeedsNoAssumption) {
  const Tensor left = input(shape(4, size("n", 5)));
  const Tensor right = input(shape(4, size("m", 9)));
  const Tensor out = map(cat({left, right, left}, 1), cheap);
  const Stmt nests = nestsFor({out});
  EXPECT_EQ(statementsOf(nests).size(), 3);
  EXPECT_EQ(countOf<If>(nests) + countOf(nests, Op::Select), 0);
  EXPECT_TRUE(runsCorrectly(scheduleFor({out}), {{"n", 40}, {"m", 2}}));
}

TEST_F(Clustering, TwoJoinsAreCutAtTheEdgesOfBoth) {
  const Tensor first = cat({x, input(shape(10))}, 0);
  const Tensor second = cat({input(shape(10)), x}, 0);
  const Stmt nests =
      nestsFor({compute(first.sizes, [&](const Exprs& at) { return first(at) * second(at); })});
  EXPECT_EQ(statementsOf(nests).size(), 3);
  EXPECT_EQ(countOf<If>(nests) + countOf(nests, Op::Select), 0);
}

TEST_F(Clustering, AJoinIsCutForStridedAndReversedReads) {
  const Tensor join = cat({input(shape(5)), input(shape(7))}, 0);
  const Tensor odd = compute(shape(6), [&](const Exprs& at) { return join({at[0] * 2 + 1}); });
  EXPECT_PRINTS(nestsFor({odd}), R"(
      for (i0 < 2) { t1[i0] = in1[i0 * 2 + 1]; }
      for (i0 < 4) { t1[i0 + 2] = in2[i0 * 2]; })");
  EXPECT_PRINTS(nestsFor({reversed(join)}), R"(
      for (i0 < 7) { t2[i0] = in2[i0 * -1 + 6]; }
      for (i0 < 5) { t2[i0 + 7] = in1[i0 * -1 + 4]; })");
}

TEST_F(Clustering, AJoinIsStoredWhereNoCutWouldDo) {
  const Tensor join = cat({x, input(shape(8))}, 0);
  const Tensor out =
      compute(shape(8, 9), [&](const Exprs& at) { return join({at[0] * 9 + at[1]}); });
  EXPECT_THAT(storedFor({out}), ElementsAre(namesOf({join}), namesOf({out})));
}

}  // namespace
}  // namespace fusewire
