#include "loopnest/schedule.h"

#include <array>
#include <numeric>
#include <random>

#include "tensorexpr/ir/printer.h"
#include "tests/loopnest/stage_builder.h"

namespace fusewire {
namespace {

using Scheduling = StageTest;

TEST_F(Scheduling, EachStepRunsOnTheDeviceOfItsStages) {
  const Tensor onCpu = map(input(shape(10)), cheap);
  device = kGpu;
  const Tensor onGpu = map(input(shape(10)), cheap);
  const Schedule plan = scheduleFor({onCpu, onGpu});
  ASSERT_EQ(plan.steps.size(), 2);
  EXPECT_NE(kernelStepsOf(plan)[0].device, kernelStepsOf(plan)[1].device);
  for (const KernelStep& step : kernelStepsOf(plan)) {
    EXPECT_EQ(blockLoopOf(step.variants.at(0).call.kernel) == nullptr, step.device.isCpu());
  }
  EXPECT_TRUE(runsCorrectly(plan));
}

TEST_F(Scheduling, ACheckSeesEveryElementAndNoOther) {
  for (const Device each : {kCpu, kGpu}) {
    for (const int firstBad : {100, 101}) {
      StageBuilder builder;
      builder.device = each;
      builder.check(shape(101),
                    [&](const Exprs& at) { return lt(cast(DType::Float32, at[0]), firstBad); });
      EXPECT_TRUE(builder.runsCorrectly(builder.scheduleFor({})));
    }
  }
}

TEST_F(Scheduling, OnlyRelaxedNumericsSkipRoundingAndContract) {
  const Tensor half = map(input(shape(8)), [](const Expr& e) { return cast(DType::Float16, e); });
  const Tensor out = map(half, [](const Expr& e) { return cheap(cast(DType::Float32, e)); });
  for (const bool relaxed : {false, true}) {
    options.relaxed = relaxed;
    const Kernel kernel = onlyCall(scheduleFor({out})).kernel;
    EXPECT_EQ(countOf(kernel.body, Op::Cast) == 0, relaxed);
    EXPECT_EQ(kernel.allowContraction, relaxed);
  }
}

TEST_F(Scheduling, ASeedDecidesTheRandomTransforms) {
  const Tensor out = map(input(shape(9, 20)), cheap);
  const auto kernelFor = [&](uint64_t seed) {
    options.randomTransformSeed = seed;
    return toString(onlyCall(scheduleFor({out})).kernel);
  };
  EXPECT_EQ(kernelFor(1), kernelFor(1));
  EXPECT_NE(kernelFor(1), kernelFor(2));
}

/// The sum of operands in random layouts, of which some are broadcast, sliced, flipped or joined.
class RandomProgram : public StageBuilder {
 public:
  RandomProgram(uint64_t seed, Device where) : random_(seed) {
    device = where;
    cpuVectorBytes = 16 << below(3);
    const Exprs sizes = randomSizes();
    std::vector<Tensor> operands = {randomOperand(sizes), randomOperand(sizes)};
    const auto sum = [&](const Exprs& at) { return operands[0](at) + operands[1](at); };
    outputs.push_back(compute(sizes, sum, randomLayout(sizes.size())));
    if (below(3) == 0) {
      outputs.push_back(operands[0]);
    }
  }

  std::vector<Tensor> outputs;

 private:
  size_t below(size_t count) { return random_() % count; }

  Exprs randomSizes() {
    constexpr int64_t kMaxElements = 6000;
    constexpr std::array<int64_t, 9> kSizes = {1, 2, 3, 4, 7, 8, 16, 33, 68};
    Exprs sizes;
    int64_t elements = 1;
    for (size_t dims = 1 + below(4); dims > 0; --dims) {
      const int64_t value = std::min(kSizes[below(kSizes.size())], kMaxElements / elements);
      const bool isSymbolic = value >= 2 && below(4) == 0;
      sizes.push_back(isSymbolic ? size("n" + std::to_string(dims), value) : indexConstant(value));
      elements *= value;
    }
    return sizes;
  }

  DimOrder randomLayout(size_t rank) {
    DimOrder layout(rank);
    std::iota(layout.begin(), layout.end(), 0);
    if (below(2) == 0) {
      const size_t first = below(rank);
      std::swap(layout[first], layout[below(rank)]);
    }
    return layout;
  }

  Tensor randomInput(const Exprs& sizes) { return input(sizes, randomLayout(sizes.size())); }

  /// Reads an input whose dimension `dim` has `length` elements, at `indexAt` of its own index.
  Tensor view(const Exprs& sizes, size_t dim, const Expr& length,
              const std::function<Expr(const Expr&)>& indexAt) {
    Exprs sourceSizes = sizes;
    sourceSizes[dim] = length;
    const Tensor source = map(randomInput(sourceSizes), below(3) == 0 ? costly : cheap);
    return compute(sizes, [&](Exprs at) {
      at[dim] = indexAt(at[dim]);
      return source(at);
    });
  }

  Tensor joined(const Exprs& sizes, size_t dim) {
    Exprs front = sizes;
    Exprs back = sizes;
    front[dim] = floorDiv(sizes[dim], 2);
    back[dim] = sizes[dim] - front[dim];
    return cat({randomInput(front), randomInput(back)}, dim);
  }

  Tensor randomOperand(const Exprs& sizes) {
    const size_t dim = below(sizes.size());
    const Expr& length = sizes[dim];
    switch (length.is(1) ? 0 : below(5)) {
      case 0:
        return map(randomInput(sizes), cheap);
      case 1:
        return view(sizes, dim, indexConstant(1), [](const Expr& i) { return i * 0; });
      case 2:
        return view(sizes, dim, length * 2, [](const Expr& i) { return i * 2 + 1; });
      case 3:
        return view(sizes, dim, length, [&](const Expr& i) { return length - 1 - i; });
      default:
        return joined(sizes, dim);
    }
  }

  std::mt19937_64 random_;
};

constexpr uint64_t kRandomPrograms = 100;

void expectRandomProgramsToRun(Device device, bool transformsRandomly) {
  for (uint64_t seed = 0; seed < kRandomPrograms; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    RandomProgram program(seed, device);
    if (transformsRandomly) {
      program.options.randomTransformSeed = seed;
    }
    EXPECT_NO_THROW(EXPECT_TRUE(program.runsCorrectly(program.scheduleFor(program.outputs))));
  }
}

TEST(RandomPrograms, KeepTheirValuesOnTheCpu) {
  expectRandomProgramsToRun(kCpu, /*transformsRandomly=*/false);
}

TEST(RandomPrograms, KeepTheirValuesOnTheGpu) {
  expectRandomProgramsToRun(kGpu, /*transformsRandomly=*/false);
}

TEST(RandomPrograms, KeepTheirValuesUnderRandomTransforms) {
  expectRandomProgramsToRun(kCpu, /*transformsRandomly=*/true);
  expectRandomProgramsToRun(kGpu, /*transformsRandomly=*/true);
}

}  // namespace
}  // namespace fusewire
