#include "loopnest/finalize/extract_kernel.h"

#include "tensorexpr/ir/verifier.h"
#include "tests/loopnest/loop_test.h"
#include "tests/loopnest/stage_builder.h"

namespace fusewire {
namespace {

using ::testing::ElementsAre;

using ExtractKernel = LoopTest;

TEST_F(ExtractKernel, RenamesEverythingInOrderOfUse) {
  const KernelCall call = extractKernel(loopOver(i, put(i, xAt(i) - load(z, {i}))));
  EXPECT_PRINTS(call.kernel, R"(
      kernel fused(float32* b0, float32* b1, float32* b2, index p0 in [1, ...]) {
        for (i0 < p0) { b2[i0] = b0[i0] - b1[i0]; }
      })");
  EXPECT_THAT(call.buffers, ElementsAre("x", "z", "y"));
  EXPECT_THAT(call.scalars, ElementsAre(n));
}

TEST_F(ExtractKernel, TheHostComputesEachLargestUniformExpressionOnce) {
  const Expr scale = apply(Op::Sqrt, {symbol("variance", DType::Float32)});
  const Expr k = loopVariable("k", n * m);
  const KernelCall call = extractKernel(loopOver(k, put(k, (xAt(k) + scale) * scale + 2)));
  EXPECT_PRINTS(call.kernel.body, "for (i0 < p0) { b1[i0] = (b0[i0] + p1) * p1 + 2.0f; }");
  EXPECT_THAT(call.scalars, ElementsAre(n * m, scale));
}

TEST_F(ExtractKernel, LocalMemoryIsNotAParameter) {
  const For total = loopOver(j, Store{z, {zero}, xAt(j)});
  const KernelCall call = extractKernel(Allocate{z, 1, Block{{total, put(zero, load(z, {zero}))}}});
  EXPECT_THAT(call.buffers, ElementsAre("x", "y"));
  EXPECT_THAT(call.scalars, ElementsAre(m));
  EXPECT_NO_THROW(verify(call.kernel));
}

TEST_F(ExtractKernel, RemovesPlainLoopsThatRunAtMostOnce) {
  const Expr once = counter("once", 1);
  EXPECT_PRINTS(extractKernel(Block{{copyLoop(once), withExtent(copyLoop(i), zero)}}).kernel.body,
                "b1[0] = b0[0];");
  EXPECT_PRINTS(extractKernel(loopOver(once, LoopKind::Vector, copy(zero))).kernel.body,
                "for (i0 < 1) vector(1) { b1[0] = b0[0]; }");
}

TEST_F(ExtractKernel, TheSameWorkUnderOtherNamesPrintsAlike) {
  const Expr k = loopVariable("k", (m + 3) * n);
  const std::string kernel = toString(extractKernel(copyLoop(i)).kernel);
  EXPECT_EQ(toString(extractKernel(loopOver(k, Store{x, {k}, load(z, {k})})).kernel), kernel);
  EXPECT_NE(toString(extractKernel(loopOver(k, Store{x, {k}, xAt(k)})).kernel), kernel);
}

TEST_F(ExtractKernel, TheSameWorkInTwoGraphsPrintsAlike) {
  for (const Device device : {kCpu, kGpu}) {
    StageBuilder first;
    first.device = device;
    const Tensor vector = first.input(shape(first.size("n", 100)));
    const Tensor inOneStage = first.map(vector, [](const Expr& e) { return costly(cheap(e)); });

    StageBuilder second;
    second.device = device;
    second.map(second.input(shape(7)), cheap);
    const Tensor other = second.input(shape(second.size("length", 100)));
    const Tensor inTwoStages = second.map(second.map(other, cheap), costly);

    EXPECT_EQ(toString(onlyCall(first.scheduleFor({inOneStage})).kernel),
              toString(onlyCall(second.scheduleFor({inTwoStages})).kernel));
  }
}

}  // namespace
}  // namespace fusewire
