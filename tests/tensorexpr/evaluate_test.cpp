#include "tensorexpr/interpreter/evaluate.h"

#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <limits>

#include "tensorexpr/interpreter/host_program.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using ::testing::ElementsAre;
using enum DType;

constexpr int64_t kMin64 = std::numeric_limits<int64_t>::min();
constexpr int64_t kMax64 = std::numeric_limits<int64_t>::max();

template <typename... Integers>
int64_t onIntegers(Op op, DType dtype, Integers... values) {
  const std::array operands = {Scalar::ofInteger(dtype, values)...};
  return evaluate(op, isComparison(op) ? Bool : dtype, dtype, operands).bits;
}

template <typename... Numbers>
double onFloats(Op op, DType dtype, Numbers... values) {
  const std::array operands = {Scalar::ofDouble(dtype, values)...};
  const DType result = isComparison(op) ? Bool : dtype;
  return evaluate(op, result, dtype, operands).toDouble(result);
}

int64_t bitsOf(DType dtype, double value) {
  return Scalar::ofDouble(dtype, value).bits;
}

TEST(Scalar, IntegersWrapAndExtend) {
  EXPECT_EQ(Scalar::ofInteger(UInt8, -1).bits, 255);
  EXPECT_EQ(Scalar::ofInteger(Int8, 200).bits, -56);
  EXPECT_EQ(Scalar::ofInteger(Int16, 40000).bits, -25536);
  EXPECT_EQ(Scalar::ofInteger(Int32, kMax64).bits, -1);
  EXPECT_EQ(Scalar::ofInteger(Bool, 256).bits, 1);
}

TEST(Scalar, FloatsTruncateAndThenWrap) {
  EXPECT_EQ(bitsOf(Int32, -2.9), -2);
  EXPECT_EQ(bitsOf(UInt8, -1.5), 255);
  EXPECT_EQ(bitsOf(Int8, 300.7), 44);
  EXPECT_EQ(bitsOf(Int64, 3e9), 3000000000);
  EXPECT_EQ(bitsOf(Bool, 0.25), 1);
  EXPECT_EQ(bitsOf(Bool, NAN), 1);
  EXPECT_EQ(bitsOf(Bool, -0.0), 0);
}

TEST(Scalar, AnIntegerRoundsToFloatOnce) {
  const int64_t justPastATie = (int64_t{1} << 60) + (int64_t{1} << 36) + 1;
  EXPECT_EQ(convert({justPastATie}, Int64, Float32).toDouble(Float32), 0x1.000002p60);
}

TEST(Scalar, ReducedFloatsHaveTheStandardEncodings) {
  EXPECT_EQ(bitsOf(Float16, -2), 0xc000);
  EXPECT_EQ(bitsOf(Float16, -0.0), 0x8000);
  EXPECT_EQ(bitsOf(Float16, 0x1p-24), 1);
  EXPECT_EQ(bitsOf(Float16, 65519), 0x7bff);
  EXPECT_EQ(bitsOf(Float16, 65520), 0x7c00);
  EXPECT_EQ(bitsOf(BFloat16, -2), 0xc000);
  EXPECT_EQ(bitsOf(BFloat16, std::numeric_limits<float>::max()), 0x7f80);
  EXPECT_TRUE(std::isnan(convert({0x7f800001}, Float32, Float16).toDouble(Float16)));
  EXPECT_TRUE(std::isnan(convert({0x7fffffff}, Float32, BFloat16).toDouble(BFloat16)));
}

TEST(Scalar, EveryReducedFloatRoundTripsAndEveryTieGoesToEven) {
  for (const DType dtype : {Float16, BFloat16}) {
    for (int64_t bits = 0; bits + 1 < bitsOf(dtype, HUGE_VAL); ++bits) {
      const double value = Scalar{bits}.toDouble(dtype);
      const auto tie = static_cast<float>((value + Scalar{bits + 1}.toDouble(dtype)) / 2);
      ASSERT_EQ(bitsOf(dtype, value), bits);
      ASSERT_EQ(bitsOf(dtype, tie), bits + (bits & 1));
      ASSERT_EQ(bitsOf(dtype, std::nextafter(tie, 0.0F)), bits);
      ASSERT_EQ(bitsOf(dtype, std::nextafter(tie, HUGE_VALF)), bits + 1);
    }
  }
}

TEST(Scalar, ReadsAndWritesOnlyItsOwnBytes) {
  std::array<uint8_t, 4> bytes = {2, 0xff, 7, 7};
  EXPECT_EQ(Scalar::read(Bool, bytes.data()).bits, 1);
  EXPECT_EQ(Scalar::read(Int16, bytes.data()).bits, -254);
  EXPECT_EQ(Scalar::read(Float16, bytes.data()).bits, 0xff02);
  Scalar{-1}.write(Int16, bytes.data());
  EXPECT_THAT(bytes, ElementsAre(0xff, 0xff, 7, 7));
}

TEST(Evaluate, IntegersWrap) {
  EXPECT_EQ(onIntegers(Op::Add, Int64, kMax64, 1), kMin64);
  EXPECT_EQ(onIntegers(Op::Sub, UInt8, 1, 2), 255);
  EXPECT_EQ(onIntegers(Op::Mul, Int16, 256, 129), -32512);
  EXPECT_EQ(onIntegers(Op::Neg, Int64, kMin64), kMin64);
  EXPECT_EQ(onIntegers(Op::Abs, Int8, -128), -128);
}

TEST(Evaluate, IntegerDivisionIsTotal) {
  const auto allFour = [](int64_t a, int64_t b) {
    return std::array{onIntegers(Op::Div, Int64, a, b), onIntegers(Op::Rem, Int64, a, b),
                      onIntegers(Op::FloorDiv, Int64, a, b), onIntegers(Op::FloorMod, Int64, a, b)};
  };
  EXPECT_THAT(allFour(7, 2), ElementsAre(3, 1, 3, 1));
  EXPECT_THAT(allFour(-7, 2), ElementsAre(-3, -1, -4, 1));
  EXPECT_THAT(allFour(7, -2), ElementsAre(-3, 1, -4, -1));
  EXPECT_THAT(allFour(-6, 2), ElementsAre(-3, 0, -3, 0));
  EXPECT_THAT(allFour(7, 0), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(allFour(kMin64, -1), ElementsAre(kMin64, 0, kMin64, 0));
}

TEST(Evaluate, Bits) {
  EXPECT_EQ(onIntegers(Op::Not, Bool, 1), 0);
  EXPECT_EQ(onIntegers(Op::Not, UInt8, 1), 254);
  EXPECT_EQ(onIntegers(Op::ShiftLeft, Int8, 1, 15), -128);
  EXPECT_EQ(onIntegers(Op::ShiftRight, Int8, -128, 1), -64);
  EXPECT_EQ(onIntegers(Op::ShiftRight, UInt8, 128, 1), 64);
  EXPECT_EQ(evaluate(Op::Bitcast, Int32, Float32, std::array{Scalar{0x80000000}}).bits, INT32_MIN);
}

TEST(Evaluate, Comparisons) {
  EXPECT_EQ(onIntegers(Op::Lt, Int64, kMax64 - 1, kMax64), 1);
  EXPECT_EQ(onIntegers(Op::Lt, Bool, 0, 1), 1);
  EXPECT_EQ(onFloats(Op::Eq, Float32, 0.0, -0.0), 1);
  for (const Op op : {Op::Eq, Op::Ne, Op::Lt, Op::Le}) {
    EXPECT_EQ(onFloats(op, Float64, NAN, NAN), op == Op::Ne ? 1 : 0);
  }
}

TEST(Evaluate, FloatExtremesKeepNanAndTheFirstZero) {
  EXPECT_EQ(onFloats(Op::Min, Float32, 2.0, -3.0), -3.0);
  EXPECT_EQ(onFloats(Op::Max, Float32, -3.0, 2.0), 2.0);
  for (const Op op : {Op::Min, Op::Max}) {
    EXPECT_TRUE(std::isnan(onFloats(op, Float32, NAN, 1.0)));
    EXPECT_TRUE(std::isnan(onFloats(op, Float64, 1.0, NAN)));
    EXPECT_TRUE(std::signbit(onFloats(op, Float32, -0.0, 0.0)));
    EXPECT_FALSE(std::signbit(onFloats(op, Float32, 0.0, -0.0)));
  }
}

TEST(Evaluate, FloatsRoundToTheirOwnDtype) {
  EXPECT_EQ(onFloats(Op::Add, Float32, 0x1p24, 1), 0x1p24);
  EXPECT_EQ(onFloats(Op::Add, Float64, 0x1p24, 1), 0x1p24 + 1);
  EXPECT_EQ(onFloats(Op::Fma, Float32, 4097, 4097, -16785408), 1);
  EXPECT_EQ(onFloats(Op::NextAfter, Float32, 0, 1), 0x1p-149);
  EXPECT_EQ(onFloats(Op::Exp, Float32, 1), static_cast<float>(std::exp(1.0)));
  EXPECT_EQ(onFloats(Op::Round, Float32, 2.5), 2);
  EXPECT_EQ(onFloats(Op::Rem, Float32, -7, 2), -1);
  EXPECT_EQ(onFloats(Op::Rsqrt, Float32, -0.0), -HUGE_VAL);
  EXPECT_TRUE(std::signbit(onFloats(Op::Neg, Float32, 0)));
}

TEST(HostProgram, ComputesResultsIfAllConditionsHold) {
  const Expr n = symbol("n", Index);
  const Expr scale = symbol("scale", Float64);
  const HostProgram program(Exprs{scale, n}, Exprs{eq(floorMod(n, 2), 0), lt(scale, 1)},
                            Exprs{ceilDiv(n, 4), n, select(lt(n, 3), 0, scale * 2)});
  std::array<Scalar, 3> results;
  const auto run = [&](double valueOfScale, int64_t valueOfN) {
    const std::array inputs = {Scalar::ofDouble(Float64, valueOfScale), Scalar{valueOfN}};
    return program.run(inputs.data(), results.data());
  };
  EXPECT_FALSE(run(0.25, 9));
  EXPECT_FALSE(run(1.25, 10));
  EXPECT_TRUE(run(0.25, 10));
  EXPECT_THAT(results, ElementsAre(Scalar{3}, Scalar{10}, Scalar::ofDouble(Float64, 0.5)));
}

TEST(HostProgram, RejectsWhatTheHostCannotKnow) {
  const Expr n = symbol("n", Index);
  EXPECT_THROW(HostProgram({}, {}, Exprs{n}), InternalError);
  EXPECT_THROW(HostProgram(Exprs{n}, {}, Exprs{loopVariable("i", n)}), InternalError);
}

}  // namespace
}  // namespace fusewire
