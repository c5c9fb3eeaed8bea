// The transforms that change the loops of one nest and leave its work alone.

#include "loopnest/transforms/flatten.h"
#include "loopnest/transforms/reorder.h"
#include "loopnest/transforms/split.h"
#include "loopnest/transforms/unroll.h"
#include "tests/loopnest/loop_test.h"

namespace fusewire {
namespace {

using enum LoopKind;

class Split : public LoopTest {
 protected:
  For clearLoop(const Expr& variable) const {
    return loopOver(variable, Store{table, {variable}, zero});
  }

  const Expr four = indexConstant(4);
};

TEST_F(Split, WithTail) {
  EXPECT_PRINTS(splitWithTail(clearLoop(counter("i", 10)), four).toStmt(), R"(
      for (i_outer < 2) {
        for (i_inner < 4) { table[i_inner + i_outer * 4] = 0; }
      }
      for (i_tail < 2) { table[i_tail + 8] = 0; })");
}

TEST_F(Split, WithTailOfASymbolicExtent) {
  EXPECT_PRINTS(splitWithTail(clearLoop(i), four).toStmt(), R"(
      for (i_outer < n / 4) { for (i_inner < 4) { table[i_inner + i_outer * 4] = 0; } }
      for (i_tail < n % 4) { table[i_tail + n / 4 * 4] = 0; })");
}

TEST_F(Split, WithTailLeavesOutAnEmptyPart) {
  EXPECT_TRUE(splitWithTail(copyLoop(counter("i", 8)), four).tail.empty());
  EXPECT_TRUE(splitWithTail(copyLoop(counter("i", 3)), four).main.empty());
  EXPECT_TRUE(splitWithTail(copyLoop(loopVariable("i", n * m)), m).tail.empty());
}

TEST_F(Split, WithTailNeedsAUniformPositiveFactor) {
  EXPECT_REFUSED(splitWithTail(copyLoop(i), j + 1), "depends on a loop");
  EXPECT_REFUSED(splitWithTail(copyLoop(i), zero), "may not be positive");
  EXPECT_REFUSED(splitWithTail(copyLoop(i), m - 2), "may not be positive");
  EXPECT_REFUSED(splitWithTail(copyLoop(i), m - 3), "may not be positive");
}

TEST_F(Split, WithTailTakesAFactorThatIsZeroOnlyForAnEmptyLoop) {
  const Expr size = symbol("size", DType::Index, {.min = 0});
  const Expr k = loopVariable("k", size * 3);
  EXPECT_PRINTS(splitWithTail(clearLoop(k), size).toStmt(), R"(
      for (k_outer < 3) { for (k_inner < size) { table[k_inner + k_outer * size] = 0; } })");
}

TEST_F(Split, Clamped) {
  EXPECT_PRINTS(splitClamped(clearLoop(i), 4), R"(
      for (i_outer < (n + 3) / 4) {
        for (i_inner < min(4, i_outer * -4 + n) of 4) {
          table[i_inner + i_outer * 4] = 0;
        }
      })");
  EXPECT_REFUSED(splitClamped(copyLoop(i), 0), "not positive");
}

TEST_F(Split, WithMask) {
  EXPECT_PRINTS(splitWithMask(clearLoop(i), 4), R"(
      for (i_outer < (n + 3) / 4) {
        for (i_inner < 4) {
          if (i_inner < i_outer * -4 + n) { table[i_inner + i_outer * 4] = 0; }
        }
      })");
  EXPECT_REFUSED(splitWithMask(copyLoop(i), -1), "not positive");
}

TEST_F(Split, NeedsNoClampOrMaskWhereTheFactorDivides) {
  const For loop = copyLoop(counter("i", 8));
  EXPECT_EQ(splitClamped(loop, 4), splitWithTail(loop, four).main);
  EXPECT_EQ(splitWithMask(loop, 4), splitWithTail(loop, four).main);
}

TEST_F(Split, KeepsTheRecordOfIndependence) {
  const Expr k = counter("k", 5);
  EXPECT_PRINTS(splitWithTail(loopOver(k, Unordered, Store{table, {k}, zero}), four).toStmt(), R"(
      for (k_outer < 1) unordered {
        for (k_inner < 4) unordered { table[k_inner] = 0; }
      }
      for (k_tail < 1) unordered { table[4] = 0; })");
}

TEST_F(Split, DoesNotCaptureAVariableOfTheSameName) {
  const Expr k = counter("k", 8);
  const Expr around = counter("k_outer", 2);
  const Expr inside = counter("k_inner", 4);
  EXPECT_PRINTS(splitClamped(loopOver(k, loopOver(inside, Store{table, {k}, around})), 4), R"(
      for (k_outer2 < 2) {
        for (k_inner2 < 4) { for (k_inner < 4) { table[k_inner2 + k_outer2 * 4] = k_outer; } }
      })");
}

TEST_F(Split, NeedsAnUnboundLoop) {
  const For parallel = loopOver(i, Parallel, copy(i));
  EXPECT_REFUSED(splitWithTail(parallel, four), "already bound");
  EXPECT_REFUSED(splitClamped(parallel, 4), "already bound");
  EXPECT_REFUSED(splitWithMask(copy(zero), 4), "not a loop");
}

TEST_F(Split, RefusesALoopThatWritesItsOwnExtent) {
  const For loop = withExtent(clearLoop(i), load(table, {zero}));
  EXPECT_REFUSED(splitWithTail(loop, four), "the extent reads what the loop writes");
  EXPECT_REFUSED(splitWithMask(loop, 4), "the extent reads what the loop writes");
}

class MaskToLimits : public LoopTest {
 protected:
  const Expr row = counter("row", 4);
  const Expr column = counter("column", 8);

  For clampedNest(const Expr& columns) const {
    const For inner = withExtent(loopOver(column, put(row, xAt(column))), columns);
    return withExtent(loopOver(row, inner), minOf(4, n));
  }
};

TEST_F(MaskToLimits, MovesTheExtentsIntoOneCondition) {
  EXPECT_PRINTS(maskToLimits(clampedNest(row + 1), 2), R"(
      for (row < 4) {
        for (column < 8) { if (row < n && column < row + 1) { y[row] = x[column]; } }
      })");
}

TEST_F(MaskToLimits, NeedsEnoughUnboundLoops) {
  EXPECT_REFUSED(maskToLimits(copyLoop(i), 2), "not perfectly nested");
  EXPECT_REFUSED(maskToLimits(withExtent(loopOver(row, GpuThread, copy(row)), one), 1),
                 "already bound");
}

TEST_F(MaskToLimits, DoesNotLoadAnExtentForAMaskedIteration) {
  EXPECT_REFUSED(maskToLimits(clampedNest(load(table, {row})), 2), "loaded unmasked");
}

using Flatten = LoopTest;

TEST_F(Flatten, DividesOneCounterAmongTheLoops) {
  EXPECT_PRINTS(flatten(copyNest(i, j)), R"(
      for (i_flat < m * n) { b[i_flat / m, i_flat % m] = a[i_flat / m, i_flat % m]; })");
}

TEST_F(Flatten, LeavesNoDivisionInADenseAddress) {
  const Expr k = counter("k", 3);
  const For nest = loopOver(i, loopOver(j, loopOver(k, copy((i * m + j) * 3 + k))));
  EXPECT_EQ(flatten(nest, 3), Stmt(copyLoop(loopVariable("i_flat_flat", n * m * 3))));
  EXPECT_EQ(flatten(nest, 1), Stmt(nest));
}

TEST_F(Flatten, IsUnorderedOnlyIfBothLoopsAre) {
  const auto kindAfter = [&](LoopKind outer, LoopKind inner) {
    return flatten(loopOver(i, outer, loopOver(j, inner, copy(i * m + j)))).as<For>()->kind;
  };
  EXPECT_EQ(kindAfter(Unordered, Unordered), Unordered);
  EXPECT_EQ(kindAfter(Unordered, Serial), Serial);
  EXPECT_EQ(kindAfter(Serial, Unordered), Serial);
}

TEST_F(Flatten, DoesNotCaptureAVariableOfTheSameName) {
  const Expr around = loopVariable("i_flat", n * m);
  EXPECT_PRINTS(flatten(loopOver(i, loopOver(j, put(i * m + j, xAt(around))))),
                "for (i_flat2 < m * n) { y[i_flat2] = x[i_flat]; }");
}

TEST_F(Flatten, NeedsAPerfectRectangularNest) {
  EXPECT_REFUSED(flatten(loopOver(i, Block{{copy(i), copyLoop(j)}})), "not perfectly nested");
  EXPECT_REFUSED(flatten(copyNest(i, j), 3), "not perfectly nested");
  EXPECT_REFUSED(flatten(loopOver(i, withExtent(copyLoop(j), minOf(i, m)))), "depends on a loop");
  EXPECT_REFUSED(flatten(loopOver(i, loopOver(j, Parallel, copy(j)))), "already bound");
}

class Reorder : public LoopTest {
 protected:
  const Expr k = counter("k", 3);
  const Buffer cube{"cube", DType::Index, {m * 3, indexConstant(3), one}};
  const For fill = loopOver(i, loopOver(j, loopOver(k, Store{cube, {i, j, k}, zero})));
  /// Each element needs the one above and to the right, so no other order is right.
  const For skewed = loopOver(i, loopOver(j, Store{b, {i + 1, j}, load(b, {i, j + 1})}));
  const For triangle = loopOver(i, withExtent(loopOver(j, Store{b, {i, j}, xAt(j)}), minOf(i, m)));
};

TEST_F(Reorder, PermutesLoopsAndRecordsTheirIndependence) {
  EXPECT_PRINTS(reorder(fill, {2, 0, 1}), R"(
      for (k < 3) unordered {
        for (i < n) unordered { for (j < m) unordered { cube[i, j, k] = 0; } }
      })");
  EXPECT_EQ(reorder(skewed, {0, 1}), Stmt(skewed));
}

TEST_F(Reorder, LoopsOutsideOrInsideThoseThatMoveMayBeSerial) {
  const Store add{b, {i, j}, load(b, {i, j}) + xAt(k)};
  EXPECT_PRINTS(reorder(loopOver(k, loopOver(i, loopOver(j, add))), {0, 2, 1}), R"(
      for (k < 3) {
        for (j < m) unordered { for (i < n) unordered { b[i, j] = b[i, j] + x[k]; } }
      })");
  EXPECT_PRINTS(reorder(loopOver(i, loopOver(j, loopOver(k, add))), {1, 0, 2}), R"(
      for (j < m) unordered {
        for (i < n) unordered { for (k < 3) { b[i, j] = b[i, j] + x[k]; } }
      })");
}

TEST_F(Reorder, RefusesToChangeTheMeaning) {
  EXPECT_REFUSED(reorder(skewed, {1, 0}), "may conflict on b");
  EXPECT_REFUSED(reorder(triangle, {1, 0}), "its extent depends on");
}

TEST_F(Reorder, NeedsAPermutationOfAPerfectNest) {
  EXPECT_REFUSED(reorder(fill, {0, 0}), "not a permutation");
  EXPECT_REFUSED(reorder(fill, {1, 2}), "not a permutation");
  EXPECT_REFUSED(reorder(copyLoop(i), {1, 0}), "not perfectly nested");
}

TEST_F(Reorder, MoveLoopKeepsTheOthersInOrder) {
  EXPECT_EQ(moveLoop(fill, 2, 0), reorder(fill, {2, 0, 1}));
  EXPECT_EQ(moveLoop(fill, 0, 2), reorder(fill, {1, 2, 0}));
  EXPECT_EQ(moveLoop(fill, 1, 1), Stmt(fill));
  EXPECT_REFUSED(moveLoop(skewed, 0, 1), "may conflict on b");
  EXPECT_REFUSED(moveLoop(fill, 3, 0), "not perfectly nested");
}

using Tile = Reorder;

TEST_F(Tile, PutsTheOuterPartsFirstAndClampsTheEdges) {
  const Expr row = counter("i", 16);
  EXPECT_PRINTS(tile(loopOver(row, loopOver(j, Store{b, {row, j}, xAt(zero)})), 8, 4), R"(
      for (i_outer < 2) unordered {
        for (j_outer < (m + 3) / 4) unordered {
          for (i_inner < 8) unordered {
            for (j_inner < min(4, j_outer * -4 + m) of 4) unordered {
              b[i_inner + i_outer * 8, j_inner + j_outer * 4] = x[0];
            }
          }
        }
      })");
}

TEST_F(Tile, NeedsTwoIndependentRectangularLoops) {
  EXPECT_REFUSED(tile(skewed, 4, 4), "may conflict on b");
  EXPECT_REFUSED(tile(triangle, 4, 4), "its extent depends on");
  EXPECT_REFUSED(tile(copyLoop(i), 4, 4), "not perfectly nested");
  EXPECT_REFUSED(tile(fill, 0, 4), "not positive");
}

using Unroll = LoopTest;

TEST_F(Unroll, RepeatsTheBodyInOrder) {
  EXPECT_PRINTS(unroll(scanLoop(counter("i", 2))), "y[1] = y[0] + x[0]; y[2] = y[1] + x[1];");
  EXPECT_TRUE(unroll(withExtent(copyLoop(i), zero)).empty());
}

TEST_F(Unroll, DecidesBranchesOnTheCounter) {
  const Expr k = counter("k", 3);
  EXPECT_PRINTS(unroll(loopOver(k, If{ne(k, 1), copy(k)})), "y[0] = x[0]; y[2] = x[2];");
}

TEST_F(Unroll, NeedsAShortConstantUnboundLoop) {
  const Expr k = counter("k", 4);
  EXPECT_REFUSED(unroll(copyLoop(i)), "not a constant");
  EXPECT_REFUSED(unroll(copyLoop(counter("i", 65))), "too long");
  EXPECT_REFUSED(unroll(loopOver(k, Vector, copy(k))), "already bound");
}

}  // namespace
}  // namespace fusewire
