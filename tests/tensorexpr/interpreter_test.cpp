#include "tensorexpr/interpreter/interpreter.h"

#include <gmock/gmock.h>

#include <array>
#include <numeric>

#include "tensorexpr/support/errors.h"
#include "tests/tensorexpr/loop_builders.h"

namespace fusewire {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using enum LoopKind;

/// Kernels here read `x`, which holds 0, 1, 2 and so on, and write `out`, which starts as -1.
class Interpreter : public ::testing::Test {
 protected:
  static constexpr int64_t kLength = 64;

  bool run(Stmt body, int64_t valueOfN = 3, bool narrowIndices = false) {
    std::iota(xData.begin(), xData.end(), 0);
    outData.fill(-1);
    const std::array<void*, 2> buffers = {xData.data(), outData.data()};
    const std::array lengths = {kLength, kLength};
    const Scalar scalar{valueOfN};
    const Kernel kernel{"k", {x, out}, {n}, std::move(body), narrowIndices};
    return makeInterpreter()->compile(kernel)->run({buffers.data(), &scalar, lengths.data()});
  }

  /// The first four elements of `out`.
  std::vector<int64_t> results(Stmt body) {
    EXPECT_TRUE(run(std::move(body)));
    return {outData.begin(), outData.begin() + 4};
  }

  std::string fault(Stmt body, int64_t valueOfN = 3, bool narrowIndices = false) {
    try {
      run(std::move(body), valueOfN, narrowIndices);
      return "none";
    } catch (const InternalError& error) {
      return error.what();
    }
  }

  Expr xAt(const Expr& index) const { return load(x, {index}); }
  Store put(const Expr& index, const Expr& value) const { return {out, {index}, value}; }
  static Stmt oneBlock(Stmt body) {
    return loopOver(counter("block", 1), GpuBlock, std::move(body));
  }

  const Expr n = symbol("n", DType::Index, {.min = 0});
  const Expr zero = indexConstant(0);
  const Expr i = counter("i", 4);
  const Expr j = counter("j", 4);
  const Buffer x = Buffer::flat("x", DType::Index);
  const Buffer out = Buffer::flat("out", DType::Index);
  const Buffer tile = Buffer::flat("tile", DType::Index);
  alignas(64) std::array<int64_t, kLength> xData{};
  alignas(64) std::array<int64_t, kLength> outData{};
};

TEST_F(Interpreter, EveryKindOfLoopCoversItsExtent) {
  for (const LoopKind kind : {Serial, Unordered, Parallel, Vector}) {
    const For loop = loopOver(i, kind, put(i, xAt(i) * 10));
    EXPECT_THAT(results(withExtent(loop, n)), ElementsAre(0, 10, 20, -1));
    EXPECT_THAT(results(withExtent(loop, n - 5)), ElementsAre(-1, -1, -1, -1));
  }
}

TEST_F(Interpreter, AFalseClaimOfIndependenceChangesTheResult) {
  const Store carry = put(i + 1, load(out, {i}) + 1);
  EXPECT_THAT(results(loopOver(i, carry)), ElementsAre(-1, 0, 1, 2));
  for (const LoopKind kind : {Unordered, Parallel, Vector}) {
    EXPECT_THAT(results(loopOver(i, kind, carry)), ElementsAre(-1, 0, 0, 0));
  }
  EXPECT_THAT(results(loopOver(i, GpuBlock, loopOver(counter("t", 1), GpuThread, carry))),
              ElementsAre(-1, 0, 0, 0));
}

TEST_F(Interpreter, ALoadSeesEarlierStores) {
  const Store doubling = put(zero, load(out, {zero}) * 2);
  EXPECT_EQ(results(Block{{doubling, doubling}})[0], -4);
  EXPECT_THAT(results(Block{{put(n, load(out, {zero})), loopOver(i, doubling)}}),
              ElementsAre(-16, -1, -1, -1));
}

TEST_F(Interpreter, MaskedLanesAndFalsePredicatesTouchNothing) {
  const Expr far = i * 40;
  EXPECT_THAT(results(loopOver(i, Vector, If{lt(i, 2), put(i, xAt(far)), put(i, n)})),
              ElementsAre(0, 40, 3, 3));
  EXPECT_THAT(results(loopOver(i, Vector, put(i, load(x, {far + 1}, lt(i, 2))))),
              ElementsAre(1, 41, 0, 0));
}

TEST_F(Interpreter, TransposesWithTwoVectorLoops) {
  const Store copy = alignedStore(out, i * 4 + j, alignedLoad(x, j * 4 + i));
  EXPECT_THAT(results(loopOver(i, Vector, loopOver(j, Vector, copy))), ElementsAre(0, 4, 8, 12));
}

TEST_F(Interpreter, EachThreadKeepsItsOwnMemory) {
  const Buffer own = Buffer::flat("own", DType::Index);
  const Block steps{{loopOver(i, GpuThread, Store{own, {zero}, i * 10}),
                     loopOver(i, GpuThread, put(i, load(own, {zero})))}};
  EXPECT_THAT(results(oneBlock(Allocate{own, 1, steps, true})), ElementsAre(0, 10, 20, 30));
}

TEST_F(Interpreter, LanesOfAnAtomicStoreAllCount) {
  const Store count{out, {floorDiv(i, 3)}, n, StoreKind::AtomicAdd};
  EXPECT_THAT(results(loopOver(i, Vector, count)), ElementsAre(8, 2, -1, -1));
}

TEST_F(Interpreter, AFailedCheckIsReportedAtTheEnd) {
  EXPECT_FALSE(run(loopOver(i, Block{{Check{ne(xAt(i), 1)}, put(i, i)}})));
  EXPECT_EQ(outData[3], 3);
  EXPECT_TRUE(run(withExtent(loopOver(i, Vector, Check{lt(xAt(i), 3)}), n)));
}

TEST_F(Interpreter, ThreadsShareAllocations) {
  const Block exchange{{loopOver(i, GpuThread, Store{tile, {i}, xAt(i)}), Barrier{},
                        loopOver(i, GpuThread, put(i, load(tile, {3 - i})))}};
  EXPECT_THAT(results(oneBlock(Allocate{tile, 4, exchange})), ElementsAre(3, 2, 1, 0));
}

TEST_F(Interpreter, ShufflesReadActiveThreadsOfTheSameWarp) {
  const Expr t = counter("t", kLength);
  const auto shuffle = [&](const Expr& source, const Expr& active) {
    const Store store = put(t, apply(Op::Shuffle, {xAt(t) * 2, source}));
    return oneBlock(loopOver(t, GpuThread, If{active, store}));
  };
  EXPECT_THAT(results(shuffle(2 - t, lt(t, 3))), ElementsAre(4, 2, 0, -1));
  EXPECT_THAT(fault(shuffle(t + 1, lt(t, 3))), HasSubstr("from thread 3"));
  EXPECT_THAT(fault(shuffle(zero, boolConstant(true))), HasSubstr("thread 32 shuffles"));
}

TEST_F(Interpreter, RejectsAccessesOutOfBounds) {
  EXPECT_THAT(fault(put(n, xAt(n + 61))), HasSubstr("x[64] is out of bounds"));
  EXPECT_THAT(fault(put(n - 4, n)), HasSubstr("out[-1] is out of bounds"));
  EXPECT_THAT(fault(Allocate{tile, 3, Store{tile, {n}, n}}), HasSubstr("tile[3] is out of bounds"));
}

TEST_F(Interpreter, RejectsFalseAlignment) {
  const For loading = loopOver(i, Vector, put(i, alignedLoad(x, i + n)));
  const For storing = loopOver(i, Vector, alignedStore(out, i + n, n));
  EXPECT_EQ(fault(Block{{loading, storing}}, 4), "none");
  EXPECT_THAT(fault(loading, 2), HasSubstr("x[2] is wrongly called aligned"));
  EXPECT_THAT(fault(storing, 2), HasSubstr("out[2] is wrongly called aligned"));
  EXPECT_THAT(fault(oneBlock(loopOver(j, GpuThread, loading)), 1), HasSubstr("called aligned"));
}

TEST_F(Interpreter, RejectsReadsOfUnwrittenAllocations) {
  const Block body{{If{eq(i, 0), Store{tile, {zero}, n}}, put(i, load(tile, {zero}))}};
  EXPECT_EQ(fault(Allocate{tile, 1, loopOver(i, body)}), "none");
  EXPECT_THAT(fault(loopOver(i, Allocate{tile, 1, body})), HasSubstr("before it is written"));
}

TEST_F(Interpreter, RejectsARaceBetweenThreads) {
  const auto readBack = [&](const Expr& index) {
    const Block body{{Store{tile, {i}, n}, put(i, load(tile, {index}))}};
    return oneBlock(Allocate{tile, 4, loopOver(i, GpuThread, body)});
  };
  EXPECT_EQ(fault(readBack(i)), "none");
  EXPECT_THAT(fault(readBack(3 - i)), HasSubstr("by different iterations"));
}

TEST_F(Interpreter, RejectsBrokenBounds) {
  EXPECT_THAT(fault({}, -1), HasSubstr("n = -1 is outside its bounds"));
  EXPECT_THAT(fault(For{i, n}, 5), HasSubstr("exceeds its limit"));
  EXPECT_THAT(fault(For{loopVariable("v", n), n, {}, Vector, 4}, 5), HasSubstr("its lanes"));
}

TEST_F(Interpreter, RejectsWideIndicesOfActiveLanesInANarrowKernel) {
  const For scaling = withExtent(loopOver(i, Vector, put(i, i * (1 << 30))), n);
  EXPECT_EQ(fault(scaling, 2, true), "none");
  EXPECT_EQ(fault(scaling, 3, false), "none");
  EXPECT_THAT(fault(scaling, 3, true), HasSubstr("2147483648 does not fit"));
  EXPECT_THAT(fault({}, int64_t{1} << 31, true), HasSubstr("does not fit"));
}

}  // namespace
}  // namespace fusewire
