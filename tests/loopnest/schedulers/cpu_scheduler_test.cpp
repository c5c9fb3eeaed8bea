// These tests state the structure of a schedule, and none of its tuning constants.

#include <algorithm>

#include "tensorexpr/ir/printer.h"
#include "tests/loopnest/stage_builder.h"

namespace fusewire {
namespace {

using enum LoopKind;

class CpuScheduler : public StageTest {
 protected:
  /// The body of the only kernel, once it has given the right values.
  Stmt bodyFor(const std::vector<Tensor>& outputs) {
    plan = scheduleFor(outputs);
    EXPECT_TRUE(runsCorrectly(plan));
    return onlyCall(plan).kernel.body;
  }

  Tensor transposed(const Tensor& matrix) {
    return compute({matrix.sizes[1], matrix.sizes[0]},
                   [&](const Exprs& at) { return cheap(matrix({at[1], at[0]})); });
  }

  /// Adds `row` to each row of a new input.
  Tensor addToRows(const Expr& rows, const Tensor& row) {
    const Tensor matrix = input({rows, row.sizes[0]});
    return compute(matrix.sizes, [&](const Exprs& at) { return matrix(at) + row({at[1]}); });
  }

  Schedule plan;
};

/// The fewest stores that any vector loop holds.
size_t storesPerVectorLoop(const Stmt& body) {
  std::vector<size_t> counts;
  for (const For& loop : loopsIn(body, Vector)) {
    counts.push_back(countOf<Store>(loop));
  }
  return counts.empty() ? 0 : std::ranges::min(counts);
}

bool hasUnmaskedVectorLoop(const Stmt& body) {
  return std::ranges::any_of(loopsIn(body, Vector),
                             [](const For& loop) { return loop.extent.is(loop.lanes); });
}

bool transposesInRegisters(const Stmt& body) {
  return std::ranges::any_of(loopsIn(body, Vector),
                             [](const For& loop) { return !loopsIn(loop.body, Vector).empty(); });
}

TEST_F(CpuScheduler, VectorisesEveryElementOnEveryTarget) {
  const Tensor out = map(input(shape(1003)), cheap);
  for (const int bytes : {16, 32, 64}) {
    cpuVectorBytes = bytes;
    const Stmt body = bodyFor({out});
    EXPECT_TRUE(storesAreDenseIn(body, Vector)) << body;
    EXPECT_TRUE(hasUnmaskedVectorLoop(body)) << body;
    EXPECT_EQ(countOf<If>(body), 0) << body;
  }
}

TEST_F(CpuScheduler, AScalarNeedsNoLoop) {
  EXPECT_EQ(toString(bodyFor({map(input({}), cheap)})), "b1[0] = b0[0] + 1.0f;\n");
}

TEST_F(CpuScheduler, MergesDenseDimensions) {
  const Stmt flat = bodyFor({map(input(shape(6 * 7 * 50)), cheap)});
  EXPECT_EQ(bodyFor({map(input(shape(6, 7, 1, 50)), cheap)}), flat);
}

TEST_F(CpuScheduler, MergesSymbolicDimensions) {
  const Expr n = size("n", 9);
  const Expr m = size("m", 20);
  const Stmt flat = bodyFor({map(input(shape(n * m)), cheap)});
  EXPECT_EQ(bodyFor({map(input(shape(n, m)), cheap)}), flat);
}

TEST_F(CpuScheduler, MergesOnlyTheDimensionsThatEveryAccessAllows) {
  const Stmt twoLoops = bodyFor({compute(shape(6 * 7, 50), input(shape(6 * 7, 64)))});
  EXPECT_EQ(bodyFor({compute(shape(6, 7, 50), input(shape(6, 7, 64)))}), twoLoops);
  EXPECT_NE(bodyFor({compute(shape(6, 7, 50), input(shape(6, 8, 64)))}), twoLoops);
}

TEST_F(CpuScheduler, OrdersLoopsByStride) {
  const Stmt rowMajor = bodyFor({compute(shape(5, 7, 50), input(shape(6, 8, 64)))});
  const DimOrder layout = {2, 0, 1};
  EXPECT_EQ(bodyFor({compute(shape(7, 50, 5), input(shape(8, 64, 6), layout), layout)}), rowMajor);
}

TEST_F(CpuScheduler, SplitsALoopThatAReshapeDivides) {
  const Tensor x = input(shape(6, 64));
  const Tensor reshaped = compute(shape(6 * 50), [&](const Exprs& at) {
    return x({floorDiv(at[0], 50), floorMod(at[0], 50)});
  });
  EXPECT_EQ(bodyFor({reshaped}), bodyFor({compute(shape(6, 50), x)}));
}

TEST_F(CpuScheduler, OutputsShareTheirLoopsAndLoads) {
  const Tensor x = input(shape(7, 50));
  const Stmt body = bodyFor({map(x, cheap), map(x, costly)});
  EXPECT_GE(storesPerVectorLoop(body), 2) << body;
  EXPECT_EQ(countOf(body, Op::Load) * 2, countOf<Store>(body)) << body;
}

TEST_F(CpuScheduler, FusesTheHalvesOfARotation) {
  const Tensor x = input(shape(7, 64));
  const Tensor back =
      compute(shape(7, 32), [&](const Exprs& at) { return -x({at[0], at[1] + 32}); });
  const Tensor front = compute(shape(7, 32), x);
  const Stmt body = bodyFor({cat({back, front}, 1)});
  EXPECT_GE(storesPerVectorLoop(body), 2) << body;
}

TEST_F(CpuScheduler, AJoinHasNoTestPerElement) {
  const Stmt body = bodyFor({map(cat({input(shape(7, 50)), input(shape(7, 33))}, 1), cheap)});
  EXPECT_EQ(countOf<If>(body) + countOf(body, Op::Select), 0) << body;
}

TEST_F(CpuScheduler, ThePiecesOfAJoinShareTheLoopOverRows) {
  const Expr rows = size("n", 7);
  const Stmt body = bodyFor({map(cat({input(shape(rows, 50)), input(shape(rows, 33))}, 1), cheap)});
  EXPECT_EQ(loopsIn(body, Parallel).size(), 1) << body;
}

TEST_F(CpuScheduler, UsesThreadsOnlyForEnoughWork) {
  EXPECT_TRUE(loopsIn(bodyFor({map(input(shape(4, 8)), cheap)}), Parallel).empty());

  const Tensor oneLongRow = map(input(shape(1 << 24)), cheap);
  const Tensor fewLongRows = addToRows(indexConstant(2), input(shape(1 << 24)));
  const Tensor manyRows = addToRows(indexConstant(1 << 16), input(shape(256)));
  for (const Tensor& out : {oneLongRow, fewLongRows, manyRows}) {
    const Stmt body = onlyCall(scheduleFor({out})).kernel.body;
    const std::vector<For> parallel = loopsIn(body, Parallel);
    ASSERT_EQ(parallel.size(), 1) << body;
    EXPECT_TRUE(ge(parallel[0].extent, parallel[0].grain * 16).is(1)) << body;
  }
}

TEST_F(CpuScheduler, OneKernelServesAllSymbolicSizes) {
  const Stmt body = bodyFor({addToRows(size("n", 5), input(shape(size("m", 40))))});
  EXPECT_EQ(loopsIn(body, Parallel).size(), 1) << body;
  for (const int64_t columns : {2, 15, 16, 17, 64, 4999}) {
    EXPECT_TRUE(runsCorrectly(plan, {{"n", 3}, {"m", columns}}));
  }
}

TEST_F(CpuScheduler, HoistsACostlyBroadcastIntoScratch) {
  const Stmt body = bodyFor({addToRows(indexConstant(64), map(input(shape(50)), costly))});
  ASSERT_EQ(plan.workspaces.size(), 1) << body;
  ASSERT_EQ(plan.workspaces[0].slots.size(), 1);
  EXPECT_EQ(plan.workspaces[0].slots[0].elements, indexConstant(50));
  EXPECT_GT(countOf(statementsOf(body).front(), Op::Sin), 0) << body;
  EXPECT_EQ(countOf(statementsOf(body).back(), Op::Sin), 0) << body;
}

TEST_F(CpuScheduler, FreshScratchTakesMoreWorkToBeWorthThreads) {
  const auto usesThreads = [&](int64_t rows, bool hoists) {
    const Tensor row = input(shape(2048));
    const Tensor sum = addToRows(indexConstant(rows), hoists ? map(row, costly) : row);
    return statementsOf(bodyFor({sum})).back().as<For>()->kind == Parallel;
  };
  EXPECT_TRUE(usesThreads(40, false));
  EXPECT_FALSE(usesThreads(40, true));
  EXPECT_TRUE(usesThreads(160, true));
}

TEST_F(CpuScheduler, HoistsABroadcastOfSymbolicSize) {
  const Expr m = size("m", 50);
  bodyFor({addToRows(size("n", 64), map(input({m}), costly))});
  EXPECT_EQ(plan.workspaces.at(0).slots.at(0).elements, m);
  EXPECT_TRUE(runsCorrectly(plan, {{"n", 2}, {"m", 301}}));
}

TEST_F(CpuScheduler, APlainBroadcastNeedsNoScratch) {
  const Stmt body = bodyFor({addToRows(indexConstant(64), input(shape(50)))});
  EXPECT_TRUE(plan.workspaces.empty());
  EXPECT_EQ(countOf<Allocate>(body), 0) << body;
}

TEST_F(CpuScheduler, PaddedRowsNeedNoTableOfMasks) {
  const Tensor images = input(shape(8, 20, 100));
  const Stmt body = bodyFor({compute(shape(8, 22, 102), [&](const Exprs& at) {
    const Expr row = minOf(maxOf(at[1] - 1, 0), 19);
    const Expr column = minOf(maxOf(at[2] - 1, 0), 99);
    const Expr isInside = ge(at[1], 1) & lt(at[1], 21) & ge(at[2], 1) & lt(at[2], 101);
    return select(isInside, images({at[0], row, column}), 0);
  })});
  EXPECT_TRUE(plan.workspaces.empty()) << body;
}

TEST_F(CpuScheduler, TilesATransposeThroughLocalMemory) {
  const Stmt body = bodyFor({transposed(input(shape(150, 131)))});
  EXPECT_GT(countOf<Allocate>(body), 0) << body;
  EXPECT_TRUE(transposesInRegisters(body)) << body;
  EXPECT_TRUE(storesAreDenseIn(body, Vector)) << body;
}

TEST_F(CpuScheduler, TilesATransposeOfSymbolicSizes) {
  EXPECT_TRUE(transposesInRegisters(bodyFor({transposed(input({size("n", 90), size("m", 70)}))})));
  EXPECT_TRUE(runsCorrectly(plan, {{"n", 2}, {"m", 3}}));
  EXPECT_TRUE(runsCorrectly(plan, {{"n", 128}, {"m", 17}}));
}

TEST_F(CpuScheduler, TilesTransposesOfEveryWidth) {
  for (const DType dtype : {DType::UInt8, DType::Float16, DType::Float64}) {
    const Stmt body = bodyFor({transposed(input(shape(70, 67), {}, dtype))});
    EXPECT_GT(countOf<Allocate>(body), 0) << body;
  }
}

TEST_F(CpuScheduler, FillsVectorsAcrossAShortInnerDimension) {
  for (const int columns : {2, 3, 4}) {
    const Stmt body = bodyFor({addToRows(indexConstant(301), input(shape(columns)))});
    EXPECT_TRUE(hasUnmaskedVectorLoop(body)) << body;
    EXPECT_TRUE(storesAreDenseIn(body, Vector)) << body;
  }
}

TEST_F(CpuScheduler, ReadsInterleavedChannelsInOnePass) {
  const Stmt body = bodyFor({transposed(input(shape(301, 3)))});
  EXPECT_GE(storesPerVectorLoop(body), 3) << body;
  EXPECT_TRUE(storesAreDenseIn(body, Vector)) << body;
}

}  // namespace
}  // namespace fusewire
