#include "tensorexpr/ir/contraction.h"

#include <gmock/gmock.h>

#include <array>
#include <set>

#include "tensorexpr/ir/builders.h"

namespace fusewire {
namespace {

using Position = std::vector<int64_t>;
/// The elements of the source, the weights and the result that one term joins.
using Terms = std::set<std::array<Position, 3>>;

OperandExpr arrayOf(const Position& sizes) {
  OperandExpr array{.value = constant(DType::Float32, 0)};
  std::ranges::transform(sizes, std::back_inserter(array.sizes), indexConstant);
  return array;
}

Position valuesOf(const Exprs& indices) {
  Position values;
  for (const Expr& index : indices) {
    values.push_back(index.integer().value_or(-1));
  }
  return values;
}

std::vector<Exprs> pointsOf(const Exprs& extents) {
  std::vector<Exprs> points;
  for (int64_t position = 0; position < product(extents).integer(); ++position) {
    points.push_back(splitIndex(indexConstant(position), extents));
  }
  return points;
}

/// `roles` says which of the three arrays the two operands and the result are.
Terms termsOf(ConvParams conv, Pass pass, const std::array<OperandExpr, 3>& arrays,
              std::array<size_t, 3> roles) {
  conv.pass = pass;
  const Contraction contraction{conv, {arrays[roles[0]], arrays[roles[1]], arrays[roles[2]]}};
  Terms terms;
  for (const Exprs& element : pointsOf(arrays[roles[2]].sizes)) {
    for (const Exprs& term : pointsOf(contraction.termExtents())) {
      const auto [first, second, exists] = contraction.indexingAt(element, term);
      std::array<Position, 3> joined;
      joined[roles[0]] = valuesOf(first);
      joined[roles[1]] = valuesOf(second);
      joined[roles[2]] = valuesOf(element);
      if (exists.is(1)) {
        terms.insert(joined);
      }
    }
  }
  return terms;
}

TEST(Contraction, AConvolutionAndItsGradientsJoinTheSameElements) {
  const OperandExpr wide = arrayOf({2, 4, 7});
  const OperandExpr narrow = arrayOf({2, 6, 3});
  for (const bool isTransposed : {false, true}) {
    const ConvParams conv{{2}, {1}, {2}, {0}, /*groups=*/2, isTransposed};
    const std::array arrays = {isTransposed ? narrow : wide, arrayOf({6, 2, 3}),
                               isTransposed ? wide : narrow};
    const Terms forward = termsOf(conv, Pass::Forward, arrays, {0, 1, 2});
    // Of the 9 taps of a line, the first and the last are in the padding.
    EXPECT_EQ(forward.size(), 2 * 6 * 2 * 7);
    const Position inWide = {1, 3, 3};
    const Position inNarrow = {1, 4, 1};
    EXPECT_TRUE(forward.contains(
        {isTransposed ? inNarrow : inWide, {4, 1, 1}, isTransposed ? inWide : inNarrow}));
    EXPECT_EQ(termsOf(conv, Pass::SourceGradient, arrays, {2, 1, 0}), forward);
    EXPECT_EQ(termsOf(conv, Pass::WeightsGradient, arrays, {0, 2, 1}), forward);
  }
}

}  // namespace
}  // namespace fusewire
