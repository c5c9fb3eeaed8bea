#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "tensorexpr/interpreter/evaluate.h"
#include "tests/llvm_codegen/inlined_functions.h"

namespace fusewire {
namespace {

FUSEWIRE_ISA_SUITE(Maths);

using Samples = std::vector<float>;

Samples resultsOf(const Backend& backend, Op op, int lanes, Samples inputs) {
  Samples results(inputs.size());
  const std::array<void*, 2> buffers = {inputs.data(), results.data()};
  const Scalar count{std::ssize(inputs)};
  backend.compile(applying(op, lanes))->run({buffers.data(), &count});
  return results;
}

void addWithNeighbours(Samples& samples, double value) {
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  for (const uint32_t near : {bits - 2, bits - 1, bits, bits + 1, bits + 2}) {
    samples.push_back(std::bit_cast<float>(near));
    samples.push_back(-std::bit_cast<float>(near));
  }
}

Samples everyNthFloat(uint64_t step) {
  Samples samples;
  for (uint64_t bits = 0; bits < (uint64_t{1} << 32); bits += step) {
    samples.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  return samples;
}

/// Spread over all floats, dense among ordinary ones, and close around every change of method.
Samples hardSamples() {
  Samples samples = everyNthFloat(104729);
  // At these two, log2 and log10 would miss the bound with one coefficient fewer.
  samples.insert(samples.end(), {0.738952398F, 0.7499336F});
  for (int step = -20000; step < 20000; ++step) {
    samples.push_back(static_cast<float>(step) * 0.000517F);
  }
  for (int step = 0; step <= 320; ++step) {
    addWithNeighbours(samples, step / 32.0);
    addWithNeighbours(samples, step / 2.0);
    addWithNeighbours(samples, step * std::numbers::ln2 / 2);
    addWithNeighbours(samples, step * std::numbers::pi / 4);
    addWithNeighbours(samples, step * 263 * std::numbers::pi / 2);
    addWithNeighbours(samples, std::ldexp(1.0, step - 160));
    addWithNeighbours(samples, std::ldexp(1.5, step - 160));
  }
  return samples;
}

double reference(Op op, float x) {
  const Scalar operand = Scalar::ofDouble(DType::Float64, x);
  return evaluate(op, DType::Float64, DType::Float64, {&operand, 1}).toDouble(DType::Float64);
}

TEST_P(Maths, WithinTwoUlps) {
  const Samples samples = hardSamples();
  for (const Op op : kInlined) {
    const Samples results = resultsOf(backend(), op, 2 * floatLanes(), samples);
    for (size_t at = 0; at < samples.size(); ++at) {
      if (isPromised(op, samples[at]) &&
          ulpError(results[at], reference(op, samples[at]), DType::Float32) > kPromisedUlps) {
        ADD_FAILURE() << nameOf(op) << std::hexfloat << "(" << samples[at] << ") = " << results[at];
        break;
      }
    }
  }
}

TEST_P(Maths, Float64ErfIsWithinTwoUlps) {
  Samples samples = hardSamples();
  std::vector<double> results(samples.size());
  const std::array<void*, 2> buffers = {samples.data(), results.data()};
  const Scalar count{std::ssize(samples)};
  backend().compile(applying(Op::Erf, floatLanes(), DType::Float64))->run({buffers.data(), &count});
  for (size_t at = 0; at < samples.size(); ++at) {
    const auto nearest = static_cast<double>(std::erf(static_cast<long double>(samples[at])));
    ASSERT_LE(ulpError(results[at], nearest, DType::Float64), kPromisedUlps) << samples[at];
  }
}

TEST_P(Maths, SameBitsInEveryShape) {
  if (GetParam() == VectorIsa::Sse2) {
    GTEST_SKIP() << "SSE2 inlines nothing";
  }
  const Samples samples = everyNthFloat(1000003);
  const auto same = [](float a, float b) { return ulpError(a, b, DType::Float32) == 0; };
  for (const Op op : kInlined) {
    const Samples scalars = resultsOf(backend(), op, 0, samples);
    for (const int lanes : {2, 4 * floatLanes()}) {
      EXPECT_TRUE(std::ranges::equal(resultsOf(backend(), op, lanes, samples), scalars, same))
          << nameOf(op) << " x " << lanes;
    }
  }
}

TEST_P(Maths, ExactWherePeopleRelyOnIt) {
  const auto results = [](Op op, const Samples& inputs) {
    return resultsOf(backend(), op, floatLanes(), inputs);
  };
  EXPECT_EQ(results(Op::Exp, {0, -200, -1e4, -3e38, -HUGE_VALF}), (Samples{1, 0, 0, 0, 0}));
  EXPECT_EQ(results(Op::Exp2, {-149, -1, 10, 127}), (Samples{0x1p-149, 0.5, 1024, 0x1p127}));
  EXPECT_EQ(results(Op::Expm1, {-20, -HUGE_VALF}), (Samples{-1, -1}));
  EXPECT_EQ(results(Op::Log, {1}), Samples{0});
  EXPECT_EQ(results(Op::Log2, {0x1p-149, 0.5, 1024, 0x1p127}), (Samples{-149, -1, 10, 127}));
  EXPECT_EQ(results(Op::Log10, {1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10}),
            (Samples{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}));
  EXPECT_EQ(results(Op::Tanh, {10, -HUGE_VALF}), (Samples{1, -1}));
  EXPECT_EQ(results(Op::Erf, {4, -HUGE_VALF}), (Samples{1, -1}));
  EXPECT_EQ(results(Op::Lgamma, {0, 1, 2, -1, HUGE_VALF}),
            (Samples{HUGE_VALF, 0, 0, HUGE_VALF, HUGE_VALF}));
  EXPECT_EQ(results(Op::Cos, {0, std::numbers::pi_v<float>}), (Samples{1, -1}));
}

TEST_P(Maths, CommonFunctionsCallNothing) {
  for (const Op op : {Op::Exp, Op::Log1p, Op::Tanh, Op::Erf}) {
    const bool calls = assemblyOf(applying(op, floatLanes())).find("call") != std::string::npos;
    EXPECT_EQ(calls, GetParam() == VectorIsa::Sse2) << nameOf(op);
  }
}

}  // namespace
}  // namespace fusewire
