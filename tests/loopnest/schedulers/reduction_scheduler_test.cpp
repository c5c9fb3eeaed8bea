// These tests state the structure of a schedule, and none of its tuning constants.

#include "loopnest/analysis/nest.h"
#include "tensorexpr/ir/printer.h"
#include "tensorexpr/ir/stmt_traversal.h"
#include "tests/loopnest/reduction_test.h"

namespace fusewire {
namespace {

using enum LoopKind;

class OnEachDevice : public ReductionTest, public ::testing::WithParamInterface<bool> {
 protected:
  OnEachDevice() { device = GetParam() ? kGpu : kCpu; }

  /// The calls that load the first input.
  size_t readersOfInput(const std::vector<Tensor>& outputs) {
    return std::ranges::count_if(callsFor(outputs), [](const KernelCall& call) {
      return std::ranges::count(call.buffers, "in0") > 0;
    });
  }
};

INSTANTIATE_TEST_SUITE_P(Reductions, OnEachDevice, ::testing::Bool(),
                         [](const auto& info) { return info.param ? "Gpu" : "Cpu"; });

TEST_P(OnEachDevice, RowsOfManyLengths) {
  for (const int64_t length : {5, 8, 17, 33, 64, 100, 257, 1024, 2053, 9000}) {
    stages.clear();
    EXPECT_EQ(callsFor({minusSum(wholeNumbers(shape(3, length)), {1})}).size(), 1) << length;
  }
}

TEST_P(OnEachDevice, AnyAxesInAnyLayout) {
  for (const DimOrder& layout : {DimOrder{0, 1, 2}, DimOrder{2, 0, 1}, DimOrder{1, 2, 0}}) {
    for (const Dims& dims : {Dims{0}, Dims{1}, Dims{2}, Dims{0, 1}, Dims{0, 2}, Dims{0, 1, 2}}) {
      stages.clear();
      const Tensor x = wholeNumbers(shape(5, 12, 19), layout);
      EXPECT_FALSE(callsFor({sum(x, dims), minusSum(x, dims)}).empty());
    }
  }
}

TEST_P(OnEachDevice, ASymbolicLengthServesAllLengths) {
  const Schedule plan = scheduleFor({minusSum(wholeNumbers({size("n", 3), size("m", 40)}), {1})});
  for (const int64_t length : {2, 16, 17, 64, 65, 129, 1000, 1025, 4097, 16384}) {
    EXPECT_EQ(callsOf(plan, {{"m", length}}).size(), 1) << length;
  }
  EXPECT_EQ(callsOf(plan, {{"n", 2}, {"m", 41'001}}).size(), 3);
}

TEST_P(OnEachDevice, ASymbolicOuterLengthServesAllLengths) {
  const Schedule plan = scheduleFor({minusSum(wholeNumbers({size("n", 30), size("m", 40)}), {0})});
  for (const int64_t columns : {2, 40, 67}) {
    EXPECT_EQ(callsOf(plan, {{"n", 19}, {"m", columns}}).size(), 1);
  }
  EXPECT_EQ(callsOf(plan, {{"n", 4500}, {"m", 7}}).size(), 3);
}

TEST_P(OnEachDevice, ChunksFollowSymbolicInnerLoops) {
  const Tensor x = wholeNumbers({size("n", 40), indexConstant(2), size("m", 100)});
  const Schedule plan = scheduleFor({sum(x, {0, 2})});
  EXPECT_EQ(callsOf(plan, {{"n", 400}}).size(), 2);
  const SymbolValues wide = {{"n", 7}, {"m", 5000}};
  EXPECT_EQ(callsOf(plan, wide).size(), 2);
  EXPECT_EQ(valueOf(plan.workspaces.at(0).slots.at(0).elements, wide), 7 * 2);
}

TEST_P(OnEachDevice, ALongVarianceReadsItsInputOnce) {
  tolerance = 1e-9;
  const Tensor x = input(shape(40'001), {}, DType::Float64);
  EXPECT_EQ(readersOfInput({deviations(Reducer::SquaredDeviations, x, 0),
                            deviations(Reducer::Deviations, x, 0)}),
            1);
}

TEST_P(OnEachDevice, ALongSoftmaxReadsItsInputOnceBeforeItWrites) {
  tolerance = 1e-9;
  EXPECT_EQ(readersOfInput({softmax(input(shape(41'001), {}, DType::Float64), {0})}), 2);
}

TEST_P(OnEachDevice, ALongArgmaxReadsItsInputOnceAndTakesTheFirstTie) {
  EXPECT_EQ(readersOfInput({argmax(wholeNumbers(shape(40'001)), 0)}), 1);
}

TEST_P(OnEachDevice, ALongOuterSumStoresItsTermsInTheSamePass) {
  const Tensor x = wholeNumbers(shape(4500, 12));
  EXPECT_EQ(readersOfInput({x, sum(x, {0})}), 1);
}

TEST_P(OnEachDevice, ResultsTakeInTheIdentity) {
  for (const int64_t length : {6, 8, 256}) {
    stages.clear();
    const Tensor zeros = map(input(shape(2, length)), [](const Expr& x) { return x * -0.0; });
    const Tensor lowest = map(zeros, [](const Expr& zero) { return 1 / zero; });
    EXPECT_EQ(callsFor({sum(zeros, {1}), reduce(Reducer::Largest, lowest, {1})}).size(), 1);
  }
}

TEST_P(OnEachDevice, CostlyTermsAreComputedOnce) {
  tolerance = 1e-9;
  const Tensor terms = map(input(shape(3, 8), {}, DType::Float64), costly);
  const size_t inOnePass = countOf(bodyFor({sum(terms, {1})}), Op::Sin);
  EXPECT_EQ(countOf(bodyFor({softmax(terms, {1})}), Op::Sin), inOnePass);
}

TEST_P(OnEachDevice, RandomChunksGiveTheSameResults) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    stages.clear();
    options.randomTransformSeed = seed;
    const Tensor x = wholeNumbers(shape(7, 6, 11));
    EXPECT_GT(callsFor({argmax(x, seed % 3), minusSum(x, {0, 2})}).size(), 2);
  }
}

using CpuReductions = ReductionTest;

TEST_F(CpuReductions, AnInnerSumHasSeveralRegistersOfAccumulators) {
  const Stmt body = bodyFor({sum(wholeNumbers(shape(3, 1024)), {1})});
  EXPECT_GT(std::ranges::max(loopsIn(body, Vector), {}, &For::lanes).lanes, cpuVectorBytes / 4);
}

TEST_F(CpuReductions, ALongSumCascadesIntoFloat64) {
  const auto widens = [&](int64_t length) {
    const Exprs nodes = allNodesOf(bodyFor({sum(wholeNumbers(shape(length)), {0})}));
    return std::ranges::count(nodes, DType::Float64, &Expr::dtype) > 0;
  };
  EXPECT_FALSE(widens(100));
  EXPECT_TRUE(widens(20'000));
}

TEST_F(CpuReductions, AnOuterSumHasVectorsAcrossTheKeptAxis) {
  EXPECT_TRUE(storesAreDenseIn(bodyFor({sum(wholeNumbers(shape(40, 200)), {0})}), Vector));
}

TEST_F(CpuReductions, OneLongRowIsSharedAmongThreads) {
  const std::vector<KernelCall> calls = callsFor({sum(wholeNumbers(shape(150'000)), {0})});
  ASSERT_EQ(calls.size(), 2);
  EXPECT_EQ(loopsIn(calls[0].kernel.body, Parallel).size(), 1);
}

class GpuReductions : public ReductionTest {
 protected:
  GpuReductions() { device = kGpu; }

  static size_t serialLoopsIn(const Stmt& body) { return loopsIn(body, Serial).size(); }
};

TEST_F(GpuReductions, AWarpHoldsAShortRow) {
  const Stmt body = bodyFor({minusSum(wholeNumbers(shape(9, 128)), {1})});
  EXPECT_GT(countOf(body, Op::Shuffle), 0);
  EXPECT_EQ(countOf<Barrier>(body) + serialLoopsIn(body), 0) << body;
}

TEST_F(GpuReductions, ABlockHoldsALongerRow) {
  const Stmt body = bodyFor({minusSum(wholeNumbers(shape(2, 4096)), {1})});
  EXPECT_EQ(countOf<Barrier>(body), 1);
  EXPECT_EQ(serialLoopsIn(body), 0) << body;
}

TEST_F(GpuReductions, ManyLongRowsAreLooped) {
  const Tensor row = wholeNumbers(shape(1, 20'000));
  const Tensor rows = compute(shape(512, 20'000), [&](const Exprs& at) { return row.near(at); });
  EXPECT_EQ(serialLoopsIn(onlyCall(scheduleFor({sum(rows, {1})})).kernel.body), 1);
}

TEST_F(GpuReductions, AnOuterSumGoesThroughSharedMemory) {
  EXPECT_EQ(countOf<Barrier>(bodyFor({sum(wholeNumbers(shape(300, 64)), {0})})), 1);
}

TEST_F(GpuReductions, AlignedRowsHaveWideLoadsAndNarrowIndices) {
  const Kernel kernel = callsFor({minusSum(wholeNumbers(shape(9, 260)), {1})}).at(0).kernel;
  EXPECT_TRUE(kernel.narrowIndices);
  EXPECT_TRUE(
      std::ranges::any_of(allNodesOf(kernel.body), [](const Expr& e) { return e->aligned; }));
}

}  // namespace
}  // namespace fusewire
