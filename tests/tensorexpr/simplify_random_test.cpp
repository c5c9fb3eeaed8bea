// Builds random `Index` expressions while computing their values with plain arithmetic, and checks
// all that the simplifier and the analyses say of them.

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <random>

#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/interpreter/evaluate.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/printer.h"
#include "tensorexpr/ir/traversal.h"

namespace fusewire {
namespace {

constexpr size_t kPoints = 24;
constexpr int kSeeds = 300;
constexpr int kStepsPerSeed = 30;
constexpr int64_t kLargestValue = 10000;  // Keeps every product far from overflow.

/// An expression's value at each of several assignments to its symbols and variables.
using Values = std::array<int64_t, kPoints>;

Values combine(Op op, const Values& a, const Values& b) {
  Values result;
  const DType dtype = isComparison(op) ? DType::Bool : DType::Index;
  for (size_t point = 0; point < kPoints; ++point) {
    const std::array operands = {Scalar{a[point]}, Scalar{b[point]}};
    result[point] = evaluate(op, dtype, DType::Index, operands).bits;
  }
  return result;
}

class RandomIndices {
 public:
  explicit RandomIndices(int seed) : random_(seed) {
    addSymbol("any", {}, -9, 9);
    addSymbol("size", {.min = 0}, 0, 4);
    addVariable("i", addSymbol("n", {.min = 2}, 2, 7));
    addVariable("j", addSymbol("m", {1, 6}, 1, 6));
    addVariable("k", indexConstant(4));
    for (const int64_t value : {between(-4, -1), between(0, 3), between(2, 12), int64_t{4}}) {
      pool_.push_back(indexConstant(value));
    }
  }

  /// Combines two earlier expressions, and checks the result.
  void step() {
    constexpr std::array kOps = {Op::Add,      Op::Add,      Op::Sub,      Op::Mul,      Op::Mul,
                                 Op::FloorDiv, Op::FloorDiv, Op::FloorMod, Op::FloorMod, Op::Min,
                                 Op::Max,      Op::Lt,       Op::Le,       Op::Eq,       Op::Ne};
    const Op op = kOps.at(between(0, std::ssize(kOps) - 1));
    const Expr a = pick();
    const Expr b = pick();
    const bool divides = op == Op::FloorDiv || op == Op::FloorMod;
    if (divides && std::ranges::count(valuesOf(b), 0) != 0) {
      return;  // The simplifier takes a divisor not to be 0.
    }
    const Values expected = combine(op, valuesOf(a), valuesOf(b));
    const Expr result = apply(op, {a, b});
    ASSERT_EQ(valuesOf(result), expected)
        << nameOf(op) << " of " << a << " and " << b << " became " << result;
    const auto isModest = [](int64_t value) { return std::abs(value) <= kLargestValue; };
    if (!isComparison(op) && std::ranges::all_of(expected, isModest)) {
      checkAnalyses(result, expected);
      pool_.push_back(result);
    }
  }

 private:
  int64_t between(int64_t min, int64_t max) {
    return min + static_cast<int64_t>(random_() % (max - min + 1));
  }

  Expr pick() { return pool_[between(0, std::ssize(pool_) - 1)]; }

  Expr addSymbol(const char* name, Interval bounds, int64_t min, int64_t max) {
    const Expr leaf = pool_.emplace_back(symbol(name, DType::Index, bounds));
    for (int64_t& value : known_[leaf]) {
      value = between(min, max);
    }
    return leaf;
  }

  void addVariable(const char* name, const Expr& limit) {
    Values values = valuesOf(limit);
    for (int64_t& value : values) {
      value = between(0, value - 1);
    }
    known_[pool_.emplace_back(loopVariable(name, limit))] = values;
  }

  Values valuesOf(const Expr& root) {
    for (const Expr& node : postOrder(root, [&](const Expr& e) { return known_.contains(e); })) {
      Values& values = known_[node];
      if (node.op() == Op::Constant) {
        values.fill(node->value.bits);
      } else if (node.op() == Op::Cast) {  // To and from `Int64`, around a huge product.
        values = known_.at(node.operand(0));
      } else {
        values = combine(node.op(), known_.at(node.operand(0)), known_.at(node.operand(1)));
      }
    }
    return known_.at(root);
  }

  void checkAnalyses(const Expr& index, const Values& values) {
    const auto [least, greatest] = std::ranges::minmax(values);
    ASSERT_TRUE(index->bounds.min <= least && greatest <= index->bounds.max) << index;
    ASSERT_TRUE(least >= 0 || !provablyNonNegative(index)) << index;
    if (const std::optional<SymbolicRange> range = rangeOf(index)) {
      ASSERT_TRUE(range->min->uniform && range->max->uniform) << index;
      const Values raised = combine(Op::Max, values, valuesOf(range->min));
      const Values lowered = combine(Op::Min, values, valuesOf(range->max));
      ASSERT_TRUE(raised == values && lowered == values)
          << index << " is not within " << range->min << " and " << range->max;
    }
  }

  std::mt19937 random_;
  Exprs pool_;
  std::unordered_map<Expr, Values> known_;
};

TEST(RandomIndices, KeepTheirValuesAndStayWithinTheirBounds) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    RandomIndices indices(seed);
    for (int step = 0; step < kStepsPerSeed; ++step) {
      ASSERT_NO_FATAL_FAILURE(indices.step());
    }
  }
}

}  // namespace
}  // namespace fusewire
