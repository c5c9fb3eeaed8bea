#include "loopnest/transforms/bind.h"

#include "tests/loopnest/loop_test.h"

namespace fusewire {
namespace {

using enum LoopKind;

class Bind : public LoopTest {
 protected:
  /// Unordered, so that only its structure can be refused.
  static For over(const Expr& variable, Stmt body) {
    return loopOver(variable, Unordered, std::move(body));
  }

  For square(Stmt body) const { return over(row, over(lane, std::move(body))); }

  const Expr row = counter("row", 8);
  const Expr lane = counter("lane", 8);
  const Expr thread = counter("thread", 32);
  const Store transposingCopy = put(row * 8 + lane, xAt(lane* m + row));
};

using MarkUnordered = Bind;

TEST_F(MarkUnordered, RecordsOnlyWhatItCanProve) {
  EXPECT_PRINTS(markUnordered(copyLoop(i)), "for (i < n) unordered { y[i] = x[i]; }");
  EXPECT_REFUSED(markUnordered(scanLoop(i)), "iterations over i may conflict on y");
}

TEST_F(MarkUnordered, NeedsAnUnboundLoop) {
  EXPECT_REFUSED(markUnordered(copy(zero)), "not a loop");
  EXPECT_REFUSED(markUnordered(loopOver(lane, Vector, copy(lane))), "already bound");
}

using Vectorize = Bind;

TEST_F(Vectorize, BindsALoopToLanes) {
  EXPECT_PRINTS(vectorize(copyLoop(lane), 8), "for (lane < 8) vector(8) { y[lane] = x[lane]; }");
}

TEST_F(Vectorize, TakesAShorterLoopWithBranchesAndChecks) {
  const Block body{{Check{lt(lane, m)}, If{lt(xAt(lane), 0), copy(lane)}}};
  EXPECT_PRINTS(vectorize(withExtent(loopOver(lane, body), minOf(8, n)), 16), R"(
      for (lane < min(8, n) of 8) vector(16) {
        check(lane < m);
        if (x[lane] < 0.0f) { y[lane] = x[lane]; }
      })");
}

TEST_F(Vectorize, RefusesDependentIterations) {
  EXPECT_REFUSED(vectorize(scanLoop(lane), 8), "may conflict on y");
}

TEST_F(Vectorize, NeedsAStraightBodyThatFitsInAVector) {
  EXPECT_REFUSED(vectorize(copyLoop(lane), 12), "not a power of two");
  EXPECT_REFUSED(vectorize(copyLoop(lane), 0), "not a power of two");
  EXPECT_REFUSED(vectorize(copyLoop(lane), 4), "longer than a vector");
  EXPECT_REFUSED(vectorize(copyLoop(i), 8), "longer than a vector");
  EXPECT_REFUSED(vectorize(copyNest(lane, j), 8), "holds more than");
  EXPECT_REFUSED(vectorize(over(lane, If{lt(lane, n), copyLoop(j)}), 8), "holds more than");
}

using VectorizeTranspose = Bind;

TEST_F(VectorizeTranspose, BindsBothLoops) {
  EXPECT_EQ(vectorizeTranspose(loopOver(row, loopOver(lane, transposingCopy))),
            Stmt(loopOver(row, Vector, loopOver(lane, Vector, transposingCopy))));
}

TEST_F(VectorizeTranspose, NeedsASquare) {
  EXPECT_REFUSED(vectorizeTranspose(withExtent(square(transposingCopy), indexConstant(4))),
                 "not a square");
  EXPECT_REFUSED(vectorizeTranspose(copyNest(i, loopVariable("j", n))), "not a square");
}

TEST_F(VectorizeTranspose, NeedsAPlainTransposingCopy) {
  const Expr target = row * 8 + lane;
  const Expr source = lane * 8 + row;
  EXPECT_REFUSED(vectorizeTranspose(square(copy(target))), "does not transpose");
  EXPECT_REFUSED(vectorizeTranspose(square(put(target, -xAt(source)))), "not a plain copy");
  EXPECT_REFUSED(vectorizeTranspose(square(put(target, load(x, {source}, lt(row, n))))),
                 "not a plain copy");
  EXPECT_REFUSED(vectorizeTranspose(square(Store{y, {target}, xAt(source), StoreKind::AtomicAdd})),
                 "not a plain copy");
}

using Parallelize = Bind;

TEST_F(Parallelize, BindsALoopWithItsGrain) {
  EXPECT_PRINTS(parallelize(copyNest(i, j), m),
                "for (i < n) parallel(m) { for (j < m) { b[i, j] = a[i, j]; } }");
}

TEST_F(Parallelize, RefusesDependentIterations) {
  EXPECT_REFUSED(parallelize(scanLoop(i), one), "may conflict on y");
}

TEST_F(Parallelize, NeedsAPositiveGrainAndNoThreadsInside) {
  EXPECT_REFUSED(parallelize(copyLoop(i), m - 2), "may not be positive");
  EXPECT_REFUSED(parallelize(copyLoop(i), j + 1), "may not be positive");
  EXPECT_REFUSED(parallelize(over(i, loopOver(j, Parallel, copy(j))), one), "would nest");
  EXPECT_REFUSED(parallelize(over(i, loopOver(thread, GpuThread, copy(thread))), one),
                 "GPU loop would be inside");
}

using BindToGpu = Bind;

TEST_F(BindToGpu, ThreadsAndThenBlocks) {
  const Stmt threads = bindToGpuThreads(loopOver(thread, Store{b, {i, thread}, xAt(thread)}));
  EXPECT_PRINTS(bindToGpuBlocks(loopOver(i, threads)), R"(
      for (i < n) gpu_block { for (thread < 32) gpu_thread { b[i, thread] = x[thread]; } })");
}

TEST_F(BindToGpu, RefusesDependentIterations) {
  EXPECT_REFUSED(bindToGpuThreads(scanLoop(thread)), "may conflict on y");
  EXPECT_REFUSED(bindToGpuBlocks(loopOver(i, bindToGpuThreads(copyLoop(thread)))),
                 "may conflict on y");
}

TEST_F(BindToGpu, ThreadsNeedAPossibleCount) {
  EXPECT_REFUSED(bindToGpuThreads(copyLoop(i)), "number of threads");
  EXPECT_REFUSED(bindToGpuThreads(copyLoop(counter("thread", 1025))), "number of threads");
  EXPECT_REFUSED(bindToGpuThreads(withExtent(copyLoop(thread), zero)), "number of threads");
}

TEST_F(BindToGpu, AThreadHoldsNothingThatBelongsToABlock) {
  EXPECT_REFUSED(bindToGpuThreads(over(thread, loopOver(lane, GpuThread, copy(lane)))),
                 "inside a thread");
  EXPECT_REFUSED(bindToGpuThreads(over(thread, Allocate{y, 1, copy(zero)})), "inside a thread");
  EXPECT_REFUSED(bindToGpuThreads(over(thread, Barrier{})), "inside a thread");
}

TEST_F(BindToGpu, RefusesLoopsThatAreBoundForTheCpu) {
  const For threads = loopOver(thread, GpuThread, copy(thread));
  EXPECT_REFUSED(bindToGpuThreads(over(thread, loopOver(i, Parallel, copy(i)))), "for the CPU");
  EXPECT_REFUSED(bindToGpuThreads(over(thread, vectorizeTranspose(square(transposingCopy)))),
                 "for the CPU");
  EXPECT_REFUSED(bindToGpuBlocks(over(i, loopOver(j, Parallel, threads))), "for the CPU");
}

TEST_F(BindToGpu, BlocksNeedAUniformGridOfLikeThreads) {
  const For threads = loopOver(thread, GpuThread, copy(thread));
  const For fewerThreads = loopOver(lane, GpuThread, copy(lane));
  EXPECT_REFUSED(bindToGpuBlocks(withExtent(over(i, threads), minOf(j, n))), "depends on a loop");
  EXPECT_REFUSED(bindToGpuBlocks(over(i, loopOver(j, GpuBlock, threads))), "would nest");
  EXPECT_REFUSED(bindToGpuBlocks(over(i, Block{{threads, fewerThreads}})), "differ in extent");
}

TEST_F(BindToGpu, BlocksDoTheirWorkInThreads) {
  EXPECT_REFUSED(bindToGpuBlocks(copyLoop(i)), "outside the loops over threads");
  EXPECT_REFUSED(bindToGpuBlocks(over(i, loopOver(lane, Vector, Check{lt(lane, n)}))),
                 "outside the loops over threads");
}

}  // namespace
}  // namespace fusewire
