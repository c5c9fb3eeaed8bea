// The transforms that move work from one nest to another.

#include "loopnest/transforms/fuse.h"
#include "loopnest/transforms/inline.h"
#include "loopnest/transforms/precompute.h"
#include "tests/loopnest/loop_test.h"

namespace fusewire {
namespace {

using enum LoopKind;

class Inline : public LoopTest {
 protected:
  Stmt inlined(const Stmt& consumer) {
    const StagesByBuffer producers = {
        {"t", &doubled}, {"u", &squared}, {"joined", &join}, {"empty", &empty}};
    return inlineStages(consumer, producers, assume);
  }

  static Expr at(const Stage& stage, const Expr& index) { return load(stage.buffer, {index}); }

  static Stage stageOf(const char* name, const Expr& size, std::vector<Piece> pieces) {
    return {Buffer::flat(name, DType::Float32), {size}, Device{}, std::move(pieces)};
  }

  void SetUp() override {
    assume.introduce(n, Scalar{5});
    assume.introduce(m, Scalar{7});
  }

  Assumptions assume;
  const Stage doubled = stageOf("t", n, {{{zero}, {i}, xAt(i) * 2}});
  const Stage squared = stageOf("u", n, {{{zero}, {i}, at(doubled, i) * at(doubled, i)}});
  const Stage join = stageOf("joined", n + m, {{{zero}, {i}, xAt(i)}, {{n}, {j}, load(z, {j})}});
  const Stage empty = stageOf("empty", zero, {});
};

TEST_F(Inline, ReplacesALoadByTheValueAtItsIndices) {
  EXPECT_PRINTS(inlined(loopOver(j, put(j, at(doubled, j + 1) + load(z, {j})))),
                "for (j < m) { y[j] = x[j + 1] * 2.0f + z[j]; }");
}

TEST_F(Inline, GoesOnThroughValuesAndIndices) {
  EXPECT_EQ(inlined(put(j, at(squared, j))), Stmt(put(j, (xAt(j) * 2) * (xAt(j) * 2))));
  EXPECT_EQ(inlined(put(j, xAt(cast(DType::Index, at(doubled, j))))),
            Stmt(put(j, xAt(cast(DType::Index, xAt(j) * 2)))));
}

TEST_F(Inline, TheConsumerMayStoreAProducer) {
  const Block both{
      {Store{doubled.buffer, {i}, at(doubled, i)}, Store{squared.buffer, {i}, at(squared, i)}}};
  const Expr value = xAt(i) * 2;
  EXPECT_EQ(
      inlined(both),
      Stmt(Block{{Store{doubled.buffer, {i}, value}, Store{squared.buffer, {i}, value * value}}}));
}

TEST_F(Inline, TakesTheOnePieceOfAJoinThatIsRead) {
  const size_t assumed = assume.conditions().size();
  EXPECT_PRINTS(inlined(put(i, at(join, i))), "y[i] = x[i];");
  EXPECT_PRINTS(inlined(put(j, at(join, n + j))), "y[j] = z[j];");
  EXPECT_EQ(assume.conditions().size(), assumed);
}

TEST_F(Inline, RecordsWhatItAssumesToFindAPiece) {
  const Expr k = counter("k", 4);
  EXPECT_PRINTS(inlined(put(k, at(join, k))), "y[k] = x[k];");
  EXPECT_THAT(assume.conditions(), ::testing::Contains(lt(3, n)));
}

TEST_F(Inline, RefusesALoadThatHasNoOneValue) {
  EXPECT_REFUSED(inlined(put(j, at(join, j))), "may span several of its pieces");
  EXPECT_REFUSED(inlined(put(j, at(join, load(table, {j})))), "may span several of its pieces");
  EXPECT_REFUSED(inlined(put(j, load(doubled.buffer, {j}, lt(j, n)))), "predicated");
  EXPECT_REFUSED(inlined(put(j, at(empty, j))), "empty stage");
}

TEST_F(Inline, RefusesAValueWhoseInputTheConsumerOverwrites) {
  EXPECT_REFUSED(inlined(loopOver(i, Store{x, {i}, at(squared, n - 1 - i)})),
                 "reads what the consumer writes");
}

TEST_F(Inline, ValueAtCountsFromTheStartOfThePiece) {
  EXPECT_EQ(valueAt(join.pieces.back(), Exprs{n + 3}), load(z, {indexConstant(3)}));
}

TEST_F(Inline, ValueAtSubstitutesAllIndicesAtOnce) {
  const Piece piece{{zero, zero}, {i, j}, load(a, {i, j})};
  EXPECT_EQ(valueAt(piece, Exprs{j, i}), load(a, {j, i}));
}

class Fuse : public LoopTest {
 protected:
  /// z[k] = y[index]
  For readerOf(const Expr& index) const { return loopOver(k, Store{z, {k}, yAt(index)}); }

  const Expr k = loopVariable("k", n);
  const Expr l = loopVariable("l", m);
};

TEST_F(Fuse, RunsBothBodiesInOneLoop) {
  EXPECT_PRINTS(fuse(copyLoop(i), readerOf(k)), "for (i < n) { y[i] = x[i]; z[i] = y[i]; }");
}

TEST_F(Fuse, JoinsAsManyLoopsAsItIsAskedTo) {
  const For second = loopOver(k, loopOver(l, Store{a, {k, l}, xAt(l)}));
  EXPECT_PRINTS(fuse(copyNest(i, j), second, 2),
                "for (i < n) { for (j < m) { b[i, j] = a[i, j]; a[i, j] = x[j]; } }");
  EXPECT_PRINTS(fuse(copyNest(i, j), second, 1), R"(
      for (i < n) {
        for (j < m) { b[i, j] = a[i, j]; }
        for (l < m) { a[i, l] = x[l]; }
      })");
  EXPECT_EQ(fuse(copyNest(i, j), second, 0), Stmt(Block{{copyNest(i, j), second}}));
}

TEST_F(Fuse, IsUnorderedOnlyIfBothLoopsAre) {
  const For unordered = loopOver(k, Unordered, Store{z, {k}, xAt(k)});
  EXPECT_EQ(fuse(loopOver(i, Unordered, copy(i)), unordered).as<For>()->kind, Unordered);
  EXPECT_EQ(fuse(unordered, scanLoop(i)).as<For>()->kind, Serial);
}

TEST_F(Fuse, RefusesAConflictBetweenDifferentIterations) {
  EXPECT_REFUSED(fuse(copyLoop(i), readerOf(k + 1)), "may conflict on y");
  EXPECT_REFUSED(fuse(readerOf(k - 1), copyLoop(i)), "may conflict on y");
  const For mirror = loopOver(k, loopOver(l, Store{a, {k, l}, load(b, {k, m - 1 - l})}));
  EXPECT_REFUSED(fuse(copyNest(i, j), mirror, 2), "may conflict on b");
}

TEST_F(Fuse, NeedsLoopsThatMatch) {
  EXPECT_REFUSED(fuse(copyLoop(i), copyLoop(j)), "extents differ");
  EXPECT_REFUSED(fuse(copyLoop(i), readerOf(k), 2), "not a loop");
  EXPECT_REFUSED(fuse(copyLoop(i), copyNest(k, i)), "would hide");
}

using Concatenate = Fuse;

TEST_F(Concatenate, GivesEachLoopARangeOfIterations) {
  EXPECT_PRINTS(concatenate({copyLoop(i), loopOver(j, Store{table, {j}, zero})}), R"(
      for (i_joined < m + n) unordered {
        if (i_joined < n) {
          y[i_joined] = x[i_joined];
        } else {
          table[max(i_joined - n, 0)] = 0;
        }
      })");
}

TEST_F(Concatenate, BranchesInABalancedTree) {
  Stmts loops;
  for (int part = 0; part < 4; ++part) {
    loops.emplace_back(loopOver(counter("i", 1), Store{table, {indexConstant(part)}, zero}));
  }
  EXPECT_PRINTS(concatenate(loops), R"(
      for (i_joined < 4) unordered {
        if (i_joined < 2) {
          if (i_joined < 1) { table[0] = 0; } else { table[1] = 0; }
        } else {
          if (i_joined - 2 < 1) { table[2] = 0; } else { table[3] = 0; }
        }
      })");
}

TEST_F(Concatenate, DoesNotCaptureAVariableOfTheSameName) {
  const Stmt joined = concatenate({copyLoop(i), copyNest(j, loopVariable("i_joined", n + m))});
  EXPECT_EQ(joined.as<For>()->variable, loopVariable("i_joined2", n + m));
}

TEST_F(Concatenate, NeedsIndependentLoopsOfUniformExtent) {
  EXPECT_REFUSED(concatenate({}), "no loop");
  EXPECT_REFUSED(concatenate({copyNest(i, j), scanLoop(k)}), "may conflict on y");
  EXPECT_REFUSED(concatenate({withExtent(copyLoop(i), k)}), "depends on a loop");
}

using Interleave = Fuse;

TEST_F(Interleave, GivesEachLoopItsShareOfARound) {
  const Expr six = counter("i", 6);
  const Expr three = counter("j", 3);
  const Stmts loops = {copyLoop(six), loopOver(three, Store{table, {three}, zero})};
  EXPECT_PRINTS(interleave(loops, 5), R"(
      for (round < 2) unordered {
        for (i_share_joined < 5) unordered {
          if (i_share_joined < 3) {
            $0 = i_share_joined + round * 3;
            y[$0] = x[$0];
          } else {
            $1 = round * 2 + max(i_share_joined - 3, 0);
            if ($1 < 3) { table[$1] = 0; }
          }
        }
      })");
}

class Precompute : public LoopTest {
 protected:
  For nestOf(const Expr& value) const { return loopOver(i, loopOver(j, Store{b, {i, j}, value})); }

  const Expr weight = apply(Op::Exp, {xAt(j)});
  const For weighted = nestOf(load(a, {i, j}) * weight);
};

TEST_F(Precompute, ComputesAValueOnceForTheLoopsThatItDependsOn) {
  const Precomputed parts = precompute(weighted, {weight}, {1}, "s");
  EXPECT_PRINTS(parts.producer, "for (j < m) unordered { s0[j] = exp(x[j]); }");
  EXPECT_PRINTS(parts.consumer, "for (i < n) { for (j < m) { b[i, j] = a[i, j] * s0[j]; } }");
  ASSERT_EQ(parts.scratch.size(), 1);
  EXPECT_EQ(parts.scratch[0].buffer, Buffer::flat("s0", DType::Float32));
  EXPECT_EQ(parts.scratch[0].elements, m);
}

TEST_F(Precompute, GivesEachValueABufferOfItsDtype) {
  const Expr isNegative = lt(xAt(j), 0);
  const Precomputed parts =
      precompute(nestOf(select(isNegative, weight, 1)), {isNegative, weight}, {1}, "s");
  EXPECT_PRINTS(parts.producer,
                "for (j < m) unordered { s0[j] = x[j] < 0.0f; s1[j] = exp(x[j]); }");
  EXPECT_PRINTS(parts.consumer, "for (i < n) { for (j < m) { b[i, j] = s0[j] ? s1[j] : 1.0f; } }");
  EXPECT_EQ(parts.scratch.at(0).buffer.dtype, DType::Bool);
}

TEST_F(Precompute, LaysOutScratchInTheOrderOfTheDepthsAndPadsItsRows) {
  const Expr value = load(a, {i, j});
  const Precomputed parts = precompute(nestOf(value), {value}, {1, 0}, "s", /*padding=*/1);
  const Store fill{parts.scratch.at(0).buffer, {j * (n + 1) + i}, value};
  EXPECT_EQ(parts.producer, Stmt(loopOver(j, Unordered, loopOver(i, Unordered, fill))));
  EXPECT_EQ(parts.consumer, Stmt(nestOf(load(fill.buffer, fill.indices))));
  EXPECT_EQ(parts.scratch.at(0).elements, m * (n + 1));
}

TEST_F(Precompute, LeavesTheLoopsThemselvesAlone) {
  EXPECT_PRINTS(precompute(loopOver(j, Store{table, {zero}, j}), {j}, {0}, "s").consumer,
                "for (j < m) { table[0] = s0[j]; }");
}

TEST_F(Precompute, RefusesAValueThatCannotMove) {
  EXPECT_REFUSED(precompute(weighted, {weight}, {0}, "s"), "depends on another loop");
  EXPECT_REFUSED(precompute(scanLoop(i), {yAt(i)}, {0}, "s"), "reads what the nest writes");
  EXPECT_REFUSED(precompute(loopOver(j, If{lt(j, n), put(j, weight)}), {weight}, {0}, "s"),
                 "a branch may guard");
}

TEST_F(Precompute, RefusesLoopsThatCannotMove) {
  const For triangle = loopOver(i, withExtent(loopOver(j, put(i, weight)), minOf(i, m)));
  EXPECT_REFUSED(precompute(triangle, {weight}, {1}, "s"), "its extent depends on");
  EXPECT_REFUSED(precompute(triangle, {weight}, {1, 0}, "s"), "its extent depends on");
  EXPECT_REFUSED(precompute(loopOver(j, Parallel, put(j, weight)), {weight}, {0}, "s"),
                 "already bound");
}

TEST_F(Precompute, RefusesALayoutThatMakesNoSense) {
  EXPECT_REFUSED(precompute(weighted, {weight}, {2}, "s"), "no loop at a depth");
  EXPECT_REFUSED(precompute(weighted, {weight}, {1, 1}, "s"), "given twice");
  EXPECT_REFUSED(precompute(weighted, {weight}, {1}, "s", -1), "padding is negative");
}

using AllocateLocally = LoopTest;

TEST_F(AllocateLocally, WrapsTheBodyInBuffersOfConstantSize) {
  EXPECT_PRINTS(allocateLocally({{x, indexConstant(4)}, {y, indexConstant(8)}}, copy(zero)),
                "allocate float32 y[8] { allocate float32 x[4] { y[0] = x[0]; } }");
  EXPECT_REFUSED(allocateLocally({{x, n}}, copy(zero)), "constant size");
}

}  // namespace
}  // namespace fusewire
