#include "loopnest/finalize/streaming.h"

#include "tensorexpr/ir/clamped_index.h"
#include "tensorexpr/ir/verifier.h"
#include "tests/loopnest/loop_test.h"

namespace fusewire {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

class Streaming : public LoopTest {
 protected:
  /// `target[i] = x[i]`, over `vectors` vectors of 16 lanes.
  KernelCall streamedCopy(const Buffer& target, int64_t vectors) const {
    const Expr step = counter("step", vectors);
    const Expr lane = counter("lane", 16);
    const Expr position = step * 16 + lane;
    const Stmt body = loopOver(lane, LoopKind::Vector, Store{target, {position}, xAt(position)});
    KernelCall call = extractKernel(loopOver(step, body));
    streamIfLarge(call, Target(), indexConstant(2), Assumptions());
    verify(call.kernel);
    return call;
  }
};

TEST_F(Streaming, LeavesAKernelThatFitsTheCacheAlone) {
  const KernelCall call = streamedCopy(z, 1 << 14);
  EXPECT_THAT(toString(call.kernel), Not(HasSubstr("prefetch")));
  EXPECT_TRUE(call.kernel.streamed.empty());
}

TEST_F(Streaming, PrefetchesOperandsAndStreamsResults) {
  const KernelCall call = streamedCopy(z, 1 << 20);
  EXPECT_THAT(toString(call.kernel), HasSubstr("prefetch(b0[i0 * 16 + 1024], 16);"));
  EXPECT_THAT(call.kernel.streamed, ElementsAre("b1"));
}

TEST_F(Streaming, PrefetchesTheShortRowsThatAGatherPicksFrom) {
  const Expr row = counter("row", 1 << 16);
  const Expr lane = counter("lane", 16);
  const Expr position = row * 16 + lane;
  const Expr column = clampedIndex(cast(DType::Int64, load(y, {position})), indexConstant(32));
  const Store pick{z, {position}, xAt(row * 32 + column)};
  KernelCall call = extractKernel(loopOver(row, loopOver(lane, LoopKind::Vector, pick)));
  streamIfLarge(call, Target(), indexConstant(2), Assumptions());
  verify(call.kernel);
  EXPECT_THAT(toString(call.kernel), HasSubstr("[i0 * 32 + 1024], 32);"));
}

TEST_F(Streaming, KeepsInTheCacheWhatItHasJustRead) {
  EXPECT_TRUE(streamedCopy(x, 1 << 20).kernel.streamed.empty());
}

}  // namespace
}  // namespace fusewire
