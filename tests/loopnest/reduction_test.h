#pragma once

// Stages that the tests of reductions share.

#include <algorithm>

#include "tests/loopnest/stage_builder.h"

namespace fusewire {

class ReductionTest : public StageTest {
 protected:
  using Dims = std::vector<size_t>;

  /// Of whole numbers below 100, so that sums are exact in any order.
  Tensor wholeNumbers(const Exprs& sizes, const DimOrder& layout = {}) {
    const Tensor x = input(sizes, layout);
    return compute(sizes, [&](const Exprs& at) { return apply(Op::Floor, {x(at)}); }, layout);
  }

  Tensor sum(const Tensor& x, const Dims& dims) { return reduce(Reducer::Sum, x, dims); }

  Tensor minusSum(const Tensor& x, const Dims& dims) { return zip(x, sum(x, dims), std::minus()); }

  static Formula broadcast(const Tensor& tensor) {
    return [tensor](const Exprs& at) { return tensor.near(at); };
  }

  Tensor softmax(const Tensor& x, const Dims& dims) {
    const Tensor largest = reduce(Reducer::Largest, x, dims);
    const Tensor total = reduce(Reducer::Exponentials, x, dims, {broadcast(largest)});
    return compute(x.sizes, [&](const Exprs& at) {
      return apply(Op::Exp, {x(at) - largest.near(at)}) / total.near(at);
    });
  }

  /// About a centre that is near the mean, but not at it.
  Tensor deviations(Reducer reducer, const Tensor& x, size_t dim) {
    const Expr count = cast(x.buffer.dtype, x.sizes[dim]);
    const Tensor centre = map(sum(x, {dim}), [&](const Expr& total) { return total / count + 1; });
    return reduce(reducer, x, {dim}, {broadcast(centre)});
  }

  Tensor argmax(const Tensor& x, size_t dim) {
    const Formula position = [dim](const Exprs& at) { return cast(DType::Int64, at[dim]); };
    return reduce(Reducer::ArgMax, x, {dim}, {broadcast(reduce(Reducer::Max, x, {dim})), position});
  }

  /// The calls that `plan` makes with `changes` to its symbols, once it has given the right values.
  std::vector<KernelCall> callsOf(const Schedule& plan, const SymbolValues& changes = {}) const {
    EXPECT_TRUE(runsCorrectly(plan, changes));
    std::vector<KernelCall> calls;
    for (const KernelStep& step : kernelStepsOf(plan)) {
      const auto chosen = std::ranges::find_if(step.variants, [&](const auto& variant) {
        return valueOf(variant.condition, changes) != 0;
      });
      if (chosen != step.variants.end()) {
        calls.push_back(chosen->call);
      }
    }
    return calls;
  }

  std::vector<KernelCall> callsFor(const std::vector<Tensor>& outputs) {
    return callsOf(scheduleFor(outputs));
  }

  Stmt bodyFor(const std::vector<Tensor>& outputs) {
    const std::vector<KernelCall> calls = callsFor(outputs);
    EXPECT_EQ(calls.size(), 1);
    return calls.at(0).kernel.body;
  }
};

}  // namespace fusewire
