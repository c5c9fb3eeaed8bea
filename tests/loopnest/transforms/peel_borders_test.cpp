#include "loopnest/transforms/peel_borders.h"

#include "tests/loopnest/loop_test.h"

namespace fusewire {
namespace {

class PeelBorders : public LoopTest {
 protected:
  PeelBorders() { assume_.introduce(n, Scalar::ofInteger(DType::Index, 100)); }

  /// Of a loop that stores `value`. An empty block if nothing is peeled.
  Stmt peeled(const Expr& variable, const Expr& value, int64_t alignment = 1) const {
    const PeeledLoop parts =
        peelBorders(loopOver(variable, put(variable, value)), alignment, assume_)
            .value_or(PeeledLoop{});
    return Block{{parts.before, parts.interior, parts.after}};
  }

 private:
  Assumptions assume_;
};

TEST_F(PeelBorders, SettlesClampsAndTheirConditions) {
  const Expr k = counter("k", 10);
  const Expr inside = select(ge(k, 1) & lt(k, 9), xAt(minOf(maxOf(k - 1, 0), 7)), 0);
  EXPECT_PRINTS(peeled(k, inside), R"(
      for (k_part < 1) { y[0] = 0.0f; }
      for (k_part < 8) { y[k_part + 1] = x[k_part]; }
      for (k_part < 1) { y[9] = 0.0f; })");
}

TEST_F(PeelBorders, AlignsAConstantInterior) {
  const Expr k = counter("k", 14);
  EXPECT_PRINTS(peeled(k, xAt(maxOf(k * 2 - 1, 0)), 4), R"(
      for (k_part < 4) { y[k_part] = x[max(k_part * 2 - 1, 0)]; }
      for (k_part < 8) { y[k_part + 4] = x[k_part * 2 + 7]; }
      for (k_part < 2) { y[k_part + 12] = x[k_part * 2 + 23]; })");
}

TEST_F(PeelBorders, TakesASymbolicExtent) {
  EXPECT_PRINTS(peeled(i, xAt(minOf(i + 1, n - 1)), 4), R"(
      for (i_part < n - 1) { y[i_part] = x[i_part + 1]; }
      for (i_part < 1) { y[n - 1] = x[n - 1]; })");
}

TEST_F(PeelBorders, TakesInterleavedChannels) {
  const Expr k = counter("k", 30);
  const Expr pixel = maxOf(floorDiv(k, 3) - 1, 0);
  EXPECT_PRINTS(peeled(k, xAt(pixel * 3 + floorMod(k, 3))), R"(
      for (k_part < 3) { y[k_part] = x[k_part]; }
      for (k_part < 27) { y[k_part + 3] = x[k_part]; })");
}

TEST_F(PeelBorders, LeavesALoopWhoseAddressesItCannotStraighten) {
  EXPECT_TRUE(peeled(i, select(lt(i, 3), xAt(i), 0)).empty());
  EXPECT_TRUE(peeled(i, xAt(maxOf(i - j, 0))).empty());
  EXPECT_TRUE(peeled(i, xAt(load(table, {i}))).empty());
}

}  // namespace
}  // namespace fusewire
