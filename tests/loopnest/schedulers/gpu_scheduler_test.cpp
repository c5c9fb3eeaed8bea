// These tests state the structure of a schedule, and none of its tuning constants.

#include <algorithm>
#include <set>

#include "loopnest/analysis/nest.h"
#include "tensorexpr/ir/printer.h"
#include "tensorexpr/ir/stmt_traversal.h"
#include "tests/loopnest/stage_builder.h"

namespace fusewire {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;
using enum LoopKind;
using Names = std::set<std::string>;

class GpuScheduler : public StageTest {
 protected:
  GpuScheduler() { device = kGpu; }

  /// The variants of the only step, once it has given the right values.
  std::vector<KernelStep::Variant> variantsFor(const std::vector<Tensor>& outputs) {
    plan = scheduleFor(outputs);
    EXPECT_TRUE(runsCorrectly(plan));
    EXPECT_EQ(plan.steps.size(), 1);
    return kernelStepsOf(plan).at(0).variants;
  }

  KernelCall callFor(const std::vector<Tensor>& outputs) {
    variantsFor(outputs);
    return onlyCall(plan);
  }

  Stmt bodyFor(const std::vector<Tensor>& outputs) { return callFor(outputs).kernel.body; }

  Tensor transposed(const Tensor& matrix) {
    return compute({matrix.sizes[1], matrix.sizes[0]},
                   [&](const Exprs& at) { return cheap(matrix({at[1], at[0]})); });
  }

  Schedule plan;
};

/// The plan's names of the buffers that `call` accesses in aligned vectors of 16 bytes.
Names widelyAccessed(const KernelCall& call) {
  Names names;
  const auto note = [&](const For& loop, const Buffer& buffer, bool aligned) {
    const std::vector<Buffer>& parameters = call.kernel.buffers;
    const auto parameter = std::ranges::find(parameters, buffer);
    if (aligned && parameter != parameters.end() && loop.lanes * byteSize(buffer.dtype) == 16) {
      names.insert(call.buffers.at(parameter - parameters.begin()));
    }
  };
  for (const For& loop : loopsIn(call.kernel.body, Vector)) {
    for (const Expr& node : allNodesOf(loop)) {
      note(loop, node->buffer, node->aligned);
    }
    forEachStmt(loop, [&](const Stmt& stmt) {
      if (const auto* store = stmt.as<Store>()) {
        note(loop, store->buffer, store->aligned);
      }
    });
  }
  return names;
}

TEST_F(GpuScheduler, BindsBlocksAndWholeWarpsOfThreads) {
  for (const Exprs& sizes : {Exprs(), shape(3), shape(5003)}) {
    const Kernel kernel = callFor({map(input(sizes), cheap)}).kernel;
    EXPECT_NE(blockLoopOf(kernel), nullptr);
    EXPECT_EQ(loopsIn(kernel.body, GpuThread).at(0).extent.integer().value() % kWarpSize, 0);
    EXPECT_EQ(countOf<Allocate>(kernel.body) + countOf<Barrier>(kernel.body), 0);
  }
}

TEST_F(GpuScheduler, MergesDimensionsInTheOrderOfTheirStrides) {
  const Stmt flat = bodyFor({compute(shape(6 * 7 * 50), input(shape(6 * 7 * 50)))});
  const Exprs sizes = shape(6, 7, 50);
  EXPECT_EQ(bodyFor({compute(sizes, input(sizes))}), flat);
  EXPECT_EQ(bodyFor({compute(sizes, input(sizes, {2, 0, 1}), {2, 0, 1})}), flat);
}

TEST_F(GpuScheduler, OutputsShareTheirLoopsAndLoads) {
  const Tensor x = input(shape(7, 64));
  const Stmt body = bodyFor({map(x, cheap), map(x, costly)});
  EXPECT_EQ(countOf(body, Op::Load) * 2, countOf<Store>(body)) << body;
}

TEST_F(GpuScheduler, MarksDenseAccessesOf16BytesAsAligned) {
  for (const DType dtype : {DType::Float16, DType::Float32, DType::Float64}) {
    const Tensor x = input(shape(4099), {}, dtype);
    const Tensor out = map(x, cheap);
    EXPECT_THAT(widelyAccessed(callFor({out})), ElementsAre(x.name(), out.name()));
  }
}

TEST_F(GpuScheduler, DoesNotMarkWhatIsOffsetStridedOrMisaligned) {
  const Tensor offset = input(shape(4097));
  const Tensor strided = input(shape(5 * 4096));
  const Tensor misaligned = input(shape(4096));
  misalign(misaligned, indexConstant(8));
  const Tensor out = compute(shape(4096), [&](const Exprs& at) {
    return offset({at[0] + 1}) + strided({at[0] * 5}) + misaligned(at);
  });
  EXPECT_THAT(widelyAccessed(callFor({out})), ElementsAre(out.name()));
}

TEST_F(GpuScheduler, ReadsShortStepsThroughWideWindows) {
  for (const int64_t step : {2, 3, 4}) {
    const Tensor x = input(shape(4096 * step));
    const Tensor out = compute(
        shape(4096), [&](const Exprs& at) { return x({at[0] * step}) + x({at[0] * step + 1}); });
    EXPECT_THAT(widelyAccessed(callFor({out})), UnorderedElementsAre(x.name(), out.name()));
  }
}

TEST_F(GpuScheduler, AClampThatIsIdleAtThisWidthDoesNotHideAWindow) {
  const Tensor x = input({size("n", 4096)});
  const Tensor out = compute({ceilDiv(x.sizes[0], 2)}, [&](const Exprs& at) {
    return x({at[0] * 2}) + x({minOf(at[0] * 2 + 1, x.sizes[0] - 1)});
  });
  const std::vector<KernelStep::Variant> variants = variantsFor({out});
  EXPECT_THAT(widelyAccessed(variants.at(0).call), UnorderedElementsAre(x.name(), out.name()));
  for (const int64_t width : {2, 7, 8, 4095, 4098}) {
    EXPECT_EQ(valueOf(variants[0].condition, {{"n", width}}) != 0, width % 2 == 0);
    EXPECT_TRUE(runsCorrectly(plan, {{"n", width}}));
  }
}

TEST_F(GpuScheduler, DividesNarrowIndicesByALengthLessAConstant) {
  const Tensor x = input({size("n", 9), size("m", 128)});
  const auto rest = [&](const Exprs& at) { return cheap(x({at[0], at[1] + 64})); };
  for (const auto& variant : variantsFor({compute({x.sizes[0], x.sizes[1] - 64}, rest)})) {
    EXPECT_TRUE(variant.call.kernel.narrowIndices);
  }
}

TEST_F(GpuScheduler, ASymbolicAddressGivesASecondVariant) {
  const Tensor x = input(shape(4096));
  misalign(x, assume.introduce(symbol("offset", DType::Index, {0, 15}), Scalar{0}));
  const Tensor out = map(x, cheap);
  const std::vector<KernelStep::Variant> variants = variantsFor({out});
  ASSERT_EQ(variants.size(), 2);
  EXPECT_THAT(widelyAccessed(variants[0].call), ElementsAre(x.name(), out.name()));
  EXPECT_FALSE(widelyAccessed(variants[1].call).contains(x.name()));
  EXPECT_TRUE(variants[1].condition.is(1));
  for (const int64_t offset : {0, 4, 8, 12}) {
    EXPECT_EQ(valueOf(variants[0].condition, {{"offset", offset}}) != 0, offset == 0);
    EXPECT_TRUE(runsCorrectly(plan, {{"offset", offset}}));
  }
}

TEST_F(GpuScheduler, ASymbolicRowLengthGivesASecondVariant) {
  const Tensor x = input({size("n", 9), size("m", 64)});
  const Tensor row = input({x.sizes[1]});
  const std::vector<KernelStep::Variant> variants =
      variantsFor({compute(x.sizes, [&](const Exprs& at) { return x(at) + row({at[1]}); })});
  ASSERT_EQ(variants.size(), 2);
  EXPECT_EQ(widelyAccessed(variants[0].call).size(), 3);
  EXPECT_THAT(widelyAccessed(variants[1].call), IsEmpty());
  for (const int64_t columns : {2, 4, 63, 1000}) {
    EXPECT_EQ(valueOf(variants[0].condition, {{"m", columns}}) != 0, columns % 4 == 0);
    EXPECT_TRUE(runsCorrectly(plan, {{"m", columns}}));
  }
}

TEST_F(GpuScheduler, ALoneSymbolicLoopHasATailAndOneVariant) {
  EXPECT_EQ(widelyAccessed(callFor({map(input({size("n", 4096)}), cheap)})).size(), 2);
  for (const int64_t length : {2, 4, 1023, 1025, 5002}) {
    EXPECT_TRUE(runsCorrectly(plan, {{"n", length}}));
  }
}

TEST_F(GpuScheduler, ThePiecesOfAJoinShareOneGridAndAreChosenByBlock) {
  const Stmt body = bodyFor({map(cat({input(shape(9, 50)), input(shape(9, 333))}, 1), cheap)});
  EXPECT_EQ(countOf(body, Op::Select), 0) << body;
  const std::vector<For> threadLoops = loopsIn(body, GpuThread);
  EXPECT_GE(threadLoops.size(), 2) << body;
  for (const For& threads : threadLoops) {
    Names buffers;
    for (const Access& access : accessesOf(threads)) {
      buffers.insert(access.buffer.name);
    }
    EXPECT_EQ(buffers.size(), 2) << body;
  }
}

TEST_F(GpuScheduler, ThePiecesOfALongJoinTakeTurns) {
  const Expr rows = size("n", 9);
  variantsFor({map(cat({input(shape(rows, 5)), input(shape(rows, 8))}, 1), cheap)});
  for (const int64_t count : {2, 1000, 50021}) {
    EXPECT_TRUE(runsCorrectly(plan, {{"n", count}}));
  }
}

TEST_F(GpuScheduler, AJoinOfManyPiecesStaysWithinTheLimitOnParameters) {
  std::vector<Tensor> parts;
  for (int part = 0; part < 600; ++part) {
    parts.push_back(input(shape(2 + part % 3)));
  }
  plan = scheduleFor({cat(parts, 0)});
  for (const KernelStep& step : kernelStepsOf(plan)) {
    const KernelCall& call = step.variants.at(0).call;
    EXPECT_LE((call.buffers.size() + call.scalars.size()) * sizeof(void*), 4096);
  }
  EXPECT_TRUE(runsCorrectly(plan));
}

TEST_F(GpuScheduler, TilesATransposeThroughSharedMemory) {
  for (const Exprs& sizes : {shape(128, 256), shape(150, 131)}) {
    const Stmt body = bodyFor({transposed(input(sizes))});
    EXPECT_EQ(countOf<Allocate>(body), 1) << body;
    EXPECT_GE(countOf<Barrier>(body), 1) << body;
  }
}

TEST_F(GpuScheduler, TilesTransposesOfEveryWidth) {
  for (const DType dtype : {DType::UInt8, DType::Float16, DType::Float64}) {
    for (const Exprs& sizes : {shape(24, 32), shape(72, 136)}) {
      const Stmt body = bodyFor({transposed(input(sizes, {}, dtype))});
      EXPECT_GE(countOf<Barrier>(body), 1) << body;
    }
  }
}

TEST_F(GpuScheduler, ATileIsReadAndWrittenInAlignedVectors) {
  const Tensor x = input(shape(128, 256));
  const Tensor out = transposed(x);
  EXPECT_THAT(widelyAccessed(callFor({out})), ElementsAre(x.name(), out.name()));
}

TEST_F(GpuScheduler, TilesATransposeOfSymbolicSizes) {
  for (const auto& variant : variantsFor({transposed(input({size("n", 96), size("m", 72)}))})) {
    EXPECT_GE(countOf<Barrier>(variant.call.kernel.body), 1);
  }
  EXPECT_TRUE(runsCorrectly(plan, {{"n", 2}, {"m", 3}}));
  EXPECT_TRUE(runsCorrectly(plan, {{"n", 128}, {"m", 67}}));
}

TEST_F(GpuScheduler, InterleavedChannelsNeedNoSharedMemory) {
  const Stmt body = bodyFor({transposed(input(shape(1000, 3)))});
  EXPECT_EQ(countOf<Barrier>(body), 0) << body;
  EXPECT_EQ(countOf<Store>(body) % 3, 0) << body;
}

TEST_F(GpuScheduler, AThreadTakesSeveralRowsThatShareWork) {
  const auto scheduleRows = [&](int64_t rows, const auto& ofColumn) {
    const Tensor x = input({size("n" + std::to_string(rows), rows), size("m", 1024)});
    const Tensor row = input({x.sizes[1]});
    plan = scheduleFor(
        {compute(x.sizes, [&](const Exprs& at) { return x(at) + ofColumn(row({at[1]})); })});
    const Stmt body = kernelStepsOf(plan).at(0).variants.at(0).call.kernel.body;
    return loopsIn(loopsIn(body, GpuThread).at(0).body, Unordered).size();
  };
  EXPECT_EQ(scheduleRows(100, costly), 0);
  EXPECT_EQ(scheduleRows(100001, cheap), 0);
  EXPECT_EQ(scheduleRows(100000, costly), 1);
  for (const int64_t columns : {12, 13}) {
    EXPECT_TRUE(
        runsCorrectly(plan, {{"n100", 2}, {"n100001", 2}, {"n100000", 19}, {"m", columns}}));
  }
}

TEST_F(GpuScheduler, NarrowsIndicesOnlyWhereTheyFit) {
  const auto isNarrow = [&](int64_t elements) {
    return onlyCall(scheduleFor({map(input(shape(elements)), cheap)})).kernel.narrowIndices;
  };
  EXPECT_TRUE(isNarrow(int64_t{1} << 30));
  EXPECT_FALSE(isNarrow(int64_t{1} << 32));
}

}  // namespace
}  // namespace fusewire
