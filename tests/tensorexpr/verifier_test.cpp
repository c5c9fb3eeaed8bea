#include "tensorexpr/ir/verifier.h"

#include <gmock/gmock.h>

#include "tensorexpr/support/errors.h"
#include "tests/tensorexpr/loop_builders.h"

namespace fusewire {
namespace {

using ::testing::HasSubstr;
using enum LoopKind;

constexpr const char* kValid = "valid";

std::string verdictOn(const Kernel& kernel) {
  try {
    verify(kernel);
    return kValid;
  } catch (const InternalError& error) {
    return error.what();
  }
}

class Verifier : public ::testing::Test {
 protected:
  std::string verdict(Stmt body) const {
    return verdictOn({"k", {x, bytes}, {n}, std::move(body)});
  }
  std::string gpuVerdict(Stmts body) const {
    return verdict(loopOver(i, GpuBlock, Block{std::move(body)}));
  }
  std::string sharedVerdict(Stmts body) const {
    return gpuVerdict({Allocate{tile, 8, Block{std::move(body)}}});
  }
  Store storeAt(const Expr& index) const { return {x, {index}, one}; }
  For threads(Stmt body) const { return loopOver(j, GpuThread, std::move(body)); }

  const Expr n = symbol("n", DType::Index, {.min = 0});
  const Expr i = loopVariable("i", n);
  const Expr j = counter("j", 8);
  const Expr k = counter("k", 4);
  const Expr one = constant(DType::Float32, 1);
  const Buffer x = Buffer::flat("x", DType::Float32);
  const Buffer bytes = Buffer::flat("bytes", DType::Int8);
  const Buffer tile = Buffer::flat("tile", DType::Float32);
  const For writeTile = threads(Store{tile, {j}, one});
  const For readTile = threads(Store{x, {j}, load(tile, {7 - j})});
};

TEST_F(Verifier, Parameters) {
  EXPECT_EQ(verdictOn({"k", {x}, {n}}), kValid);
  EXPECT_THAT(verdictOn({"k.1"}), HasSubstr("C identifier"));
  EXPECT_THAT(verdictOn({"k", {Buffer::flat("1x", DType::Int8)}}), HasSubstr("C identifier"));
  EXPECT_THAT(verdictOn({"k", {x, x}}), HasSubstr("x is declared twice"));
  EXPECT_THAT(verdictOn({"k", {{"x", DType::Int8, {n}}}}), HasSubstr("x must be flat"));
  EXPECT_THAT(verdictOn({"k", {}, {n + 1}}), HasSubstr("must be a symbol"));
}

TEST_F(Verifier, Scopes) {
  const For loop = loopOver(j, storeAt(j + 1));
  EXPECT_EQ(verdict(Block{{loop, loop}}), kValid);
  EXPECT_THAT(verdict(Block{{loop, storeAt(j + 1)}}), HasSubstr("j is not declared"));
  EXPECT_THAT(verdict(loopOver(j, loop)), HasSubstr("j is declared twice"));
  EXPECT_THAT(verdict(loopOver(counter("j", 9), storeAt(j))), HasSubstr("j differs"));
  EXPECT_THAT(verdict(storeAt(symbol("m", DType::Index))), HasSubstr("m is not declared"));
  EXPECT_THAT(verdict(storeAt(symbol("n", DType::Index))), HasSubstr("n differs"));
  EXPECT_THAT(verdict(Block{{Allocate{tile, 1}, Store{x, {n}, load(tile, {n})}}}),
              HasSubstr("tile is not declared"));
  EXPECT_THAT(verdict(Allocate{x, 1}), HasSubstr("x is declared twice"));
  EXPECT_THAT(verdict(Allocate{tile, 0}), HasSubstr("must have elements"));
}

TEST_F(Verifier, Dtypes) {
  EXPECT_THAT(verdict(Store{bytes, {n}, one}), HasSubstr("the value of the store to bytes"));
  EXPECT_THAT(verdict(Store{x, {one}, one}), HasSubstr("the index of the store to x"));
  EXPECT_THAT(verdict(Store{x, {n, n}, one}), HasSubstr("one index"));
  EXPECT_THAT(verdict(Store{Buffer::flat("bytes", DType::Float32), {n}, one}),
              HasSubstr("bytes differs"));
  EXPECT_THAT(verdict(If{n}), HasSubstr("an If's condition"));
  EXPECT_THAT(verdict(Check{n}), HasSubstr("a Check's condition"));
  EXPECT_EQ(verdict(Store{x, {n}, one, StoreKind::AtomicAdd}), kValid);
  EXPECT_EQ(verdict(Store{bytes, {n}, load(bytes, {n}), StoreKind::AtomicMax}), kValid);
}

TEST_F(Verifier, Ranges) {
  EXPECT_THAT(verdict(For{n, n}), HasSubstr("needs a loop variable"));
  EXPECT_THAT(verdict(For{j, one}), HasSubstr("the extent of j"));
  EXPECT_THAT(verdict(For{j, j}), HasSubstr("j is not declared"));
  EXPECT_THAT(verdict(For{j, n + 9}), HasSubstr("exceeds its limit"));
}

TEST_F(Verifier, MemoryPerThread) {
  const Expr first = load(tile, {indexConstant(0)});
  const For fill = loopOver(j, GpuThread, Store{tile, {indexConstant(0)}, one});
  const For use = loopOver(j, GpuThread, Store{x, {j}, first});
  EXPECT_EQ(gpuVerdict({Allocate{tile, 1, Block{{fill, use}}, true}}), kValid);
  EXPECT_THAT(gpuVerdict({Allocate{tile, 1, Check{lt(first, one)}, true}}),
              HasSubstr("must be used in a thread loop"));
  EXPECT_THAT(verdict(Allocate{tile, 1, {}, true}), HasSubstr("needs a GPU"));
}

TEST_F(Verifier, APlaceholderIsNotDeclared) {
  EXPECT_THAT(verdict(Store{x, {n}, placeholder("sum", DType::Float32)}),
              HasSubstr("sum is not declared"));
}

TEST_F(Verifier, ParallelLoops) {
  const For inner = loopOver(j, Parallel, {});
  EXPECT_EQ(verdict(loopOver(i, inner)), kValid);
  EXPECT_THAT(verdict(loopOver(i, Parallel, inner)), HasSubstr("outside parallel"));
  EXPECT_THAT(gpuVerdict({inner}), HasSubstr("outside parallel and GPU loops"));
  EXPECT_THAT(verdict(For{i, n, {}, Parallel}), HasSubstr("the grain"));
  EXPECT_THAT(verdict(For{i, n, {}, Parallel, 0, indexConstant(0)}), HasSubstr("positive grain"));
  EXPECT_THAT(verdict(loopOver(j, For{i, n, {}, Parallel, 0, j + 1})), HasSubstr("uniform"));
}

TEST_F(Verifier, VectorLoops) {
  const auto inVector = [&](Stmt body) { return verdict(loopOver(j, Vector, std::move(body))); };
  EXPECT_EQ(inVector(Block{{Check{lt(j, n)}, If{lt(j, n), storeAt(j)}}}), kValid);
  EXPECT_THAT(verdict(loopOver(counter("j", 6), Vector, {})), HasSubstr("power of two"));
  EXPECT_THAT(verdict(For{j, j->limit, {}, Vector, 4}), HasSubstr("more iterations than lanes"));
  EXPECT_THAT(inVector(loopOver(k, {})), HasSubstr("is in a vector loop"));
  EXPECT_THAT(inVector(loopOver(k, Parallel, {})), HasSubstr("is in a vector loop"));
  EXPECT_THAT(inVector(Allocate{tile, 1}), HasSubstr("outside vector loops"));
}

TEST_F(Verifier, AlignedAccesses) {
  EXPECT_EQ(verdict(loopOver(j, Vector, alignedStore(x, j, alignedLoad(x, j + n)))), kValid);
  EXPECT_THAT(verdict(loopOver(j, alignedStore(x, j, one))), HasSubstr("called aligned"));
  EXPECT_THAT(verdict(loopOver(j, Vector, Store{x, {j}, alignedLoad(x, j * 2)})),
              HasSubstr("called aligned"));
}

TEST_F(Verifier, TransposingCopies) {
  const Expr source = alignedLoad(x, k * 8 + j);
  const auto nest = [&](const Expr& target, const Expr& value) {
    return loopOver(j, Vector, loopOver(k, Vector, alignedStore(x, target + 32, value)));
  };
  const For transpose = nest(j * 4 + k, source);
  EXPECT_EQ(verdict(transpose), kValid);
  EXPECT_THAT(verdict(nest(j * 4 + k, -source)), HasSubstr("transposing copy"));
  EXPECT_THAT(verdict(nest(k * 8 + j, source)), HasSubstr("transposing copy"));
  EXPECT_THAT(verdict(withExtent(transpose, minOf(n, 8))), HasSubstr("transposing copy"));
  EXPECT_THAT(gpuVerdict({loopOver(counter("t", 1), GpuThread, transpose)}),
              HasSubstr("on the CPU"));
}

TEST_F(Verifier, GpuStructure) {
  const For storing = threads(storeAt(j));
  const Store shuffling{x, {j}, apply(Op::Shuffle, {load(x, {j}), 7 - j})};
  EXPECT_EQ(gpuVerdict({If{lt(i, 3), storing}, loopOver(k, threads(shuffling))}), kValid);
  EXPECT_THAT(verdict(loopOver(k, loopOver(i, GpuBlock, {}))), HasSubstr("the whole kernel"));
  EXPECT_THAT(verdict(For{i, cast(DType::Index, load(x, {n})), {}, GpuBlock}),
              HasSubstr("uniform extent"));
  EXPECT_THAT(verdict(storing), HasSubstr("must be in a block loop"));
  EXPECT_THAT(gpuVerdict({loopOver(k, GpuThread, storing)}), HasSubstr("outside thread loops"));
  EXPECT_THAT(gpuVerdict({withExtent(storing, minOf(n, 8))}), HasSubstr("constant extent"));
  EXPECT_THAT(gpuVerdict({loopOver(counter("t", 1025), GpuThread, {})}), HasSubstr("1 to 1024"));
  EXPECT_THAT(gpuVerdict({storing, loopOver(k, GpuThread, {})}), HasSubstr("other thread loops"));
  EXPECT_THAT(gpuVerdict({storeAt(i)}), HasSubstr("x must be in a thread loop"));
  EXPECT_THAT(gpuVerdict({loopOver(k, Vector, {})}), HasSubstr("k must be in a thread loop"));
  EXPECT_THAT(gpuVerdict({threads(Allocate{tile, 1})}), HasSubstr("outside the thread loops"));
  EXPECT_THAT(gpuVerdict({threads(Barrier{})}), HasSubstr("between thread loops"));
  EXPECT_THAT(verdict(Barrier{}), HasSubstr("between thread loops"));
  EXPECT_THAT(verdict(loopOver(j, shuffling)), HasSubstr("a shuffle must be in a thread loop"));
}

TEST_F(Verifier, Barriers) {
  const auto racy = HasSubstr("tile needs a barrier");
  const Barrier barrier;
  EXPECT_EQ(sharedVerdict({writeTile, barrier, readTile, readTile}), kValid);
  EXPECT_THAT(sharedVerdict({writeTile, readTile}), racy);
  EXPECT_THAT(sharedVerdict({writeTile, writeTile}), racy);
  EXPECT_THAT(sharedVerdict({writeTile, barrier, readTile, writeTile}), racy);
  EXPECT_THAT(sharedVerdict({writeTile, Check{lt(load(tile, {n}), one)}}), racy);
  EXPECT_THAT(sharedVerdict({writeTile, If{lt(i, 3), barrier}, readTile}), racy);
  EXPECT_EQ(sharedVerdict({If{lt(i, 3), writeTile, writeTile}}), kValid);
  EXPECT_THAT(sharedVerdict({loopOver(k, Block{{writeTile, barrier, readTile}})}), racy);
  EXPECT_EQ(sharedVerdict({loopOver(k, Block{{writeTile, barrier, readTile, barrier}})}), kValid);
  EXPECT_THAT(sharedVerdict({writeTile, For{k, minOf(n, 4), barrier}, readTile}), racy);
}

}  // namespace
}  // namespace fusewire
