#include "tensorexpr/ir/clamped_index.h"

#include <gmock/gmock.h>

#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/ir/builders.h"

namespace fusewire {
namespace {

class ClampedIndex : public ::testing::Test {
 protected:
  const Expr n = symbol("n", DType::Index, {.min = 2});
  const Expr m = symbol("m", DType::Index, {.min = 2, .max = 100});
  const Expr i = loopVariable("i", n);
  const Expr j = loopVariable("j", m);
  const Expr data = load(Buffer::flat("x", DType::Int64), {i});
};

TEST_F(ClampedIndex, IsTheNearestValidIndex) {
  const Expr size = indexConstant(5);
  EXPECT_EQ(clampedIndex(constant(DType::Int64, 3), size), indexConstant(3));
  EXPECT_EQ(clampedIndex(constant(DType::Int64, INT64_MIN), size), indexConstant(0));
  EXPECT_EQ(clampedIndex(constant(DType::Int64, INT64_MAX), size), indexConstant(4));
  EXPECT_EQ(clampedIndex(data, indexConstant(1)), indexConstant(0));
}

TEST_F(ClampedIndex, HasTheBoundsOfItsSize) {
  EXPECT_EQ(clampedIndex(data, indexConstant(5))->bounds, (Interval{0, 4}));
  EXPECT_EQ(clampedIndex(data, m)->bounds, (Interval{0, 99}));
  EXPECT_EQ(clampedIndex(data, n)->bounds, (Interval{.min = 0}));
}

TEST_F(ClampedIndex, GivesARowsAddressARangeAndAStride) {
  const Expr address = clampedIndex(data, n) * m + j;
  const SymbolicRange range = rangeOf(address).value_or(SymbolicRange{});
  EXPECT_EQ(range.min, indexConstant(0));
  EXPECT_EQ(range.max, n * m - 1);
  EXPECT_EQ(strideIn(address, j), indexConstant(1));
  EXPECT_EQ(strideIn(address, i), std::nullopt);
}

TEST_F(ClampedIndex, NothingIsKnownOfOtherData) {
  EXPECT_FALSE(rangeOf(cast(DType::Index, data)));
  EXPECT_FALSE(rangeOf(cast(DType::Index, maxOf(data, 0))));
  EXPECT_FALSE(rangeOf(cast(DType::Index, maxOf(minOf(data, 9), -1))));
  EXPECT_FALSE(rangeOf(cast(DType::Index, maxOf(minOf(data, data * 2), 0))));
}

}  // namespace
}  // namespace fusewire
