#include "loopnest/finalize/narrow_indices.h"

#include "tensorexpr/interpreter/host_program.h"
#include "tensorexpr/ir/stmt_traversal.h"
#include "tests/loopnest/loop_test.h"

namespace fusewire {
namespace {

class IndicesFitIn32Bits : public LoopTest {
 protected:
  static constexpr int64_t kLimit = int64_t{1} << 31;

  bool fits(const Stmt& body) { return indicesFitIn32Bits(body, assume); }

  bool assumptionsHoldFor(int64_t valueOfN) const {
    Assumptions other;
    other.introduce(n, Scalar{valueOfN});
    return std::ranges::all_of(assume.conditions(),
                               [&](const Expr& each) { return other.estimate(each) != 0; });
  }

  Assumptions assume;
  const Expr k = counter("k", 8);
};

TEST_F(IndicesFitIn32Bits, ConstantSizesAreDecidedAtTheExactLimit) {
  EXPECT_TRUE(fits(loopOver(k, put(k, xAt(k + (kLimit - 8))))));
  EXPECT_FALSE(fits(loopOver(k, put(k, xAt(k + (kLimit - 7))))));
  EXPECT_FALSE(fits(loopOver(k, put(k - (kLimit + 1), xAt(k)))));
  EXPECT_TRUE(assume.conditions().empty());
}

TEST_F(IndicesFitIn32Bits, ExtentsAndIntermediateValuesCountToo) {
  EXPECT_FALSE(fits(copyLoop(counter("k", kLimit))));
  EXPECT_FALSE(fits(loopOver(k, copy(floorMod(k * (kLimit - 1), kLimit / 2 + 3)))));
}

TEST_F(IndicesFitIn32Bits, ALoadedIndexMayBeAnything) {
  EXPECT_FALSE(fits(loopOver(k, put(k, xAt(load(table, {k}))))));
}

TEST_F(IndicesFitIn32Bits, AssumesThatSmallSymbolicSizesStaySmall) {
  assume.introduce(n, Scalar{100});
  EXPECT_TRUE(fits(loopOver(i, copy(i * 4))));
  EXPECT_TRUE(assumptionsHoldFor(kLimit / 4));
  EXPECT_FALSE(assumptionsHoldFor(kLimit / 4 + 1));
}

TEST_F(IndicesFitIn32Bits, ManyIndicesComeDownToTheTightestCondition) {
  assume.introduce(n, Scalar{100});
  const size_t before = assume.conditions().size();
  for (const int64_t offset : {3, 40, 7}) {
    EXPECT_TRUE(fits(loopOver(i, put(floorDiv(i, 2) * 6 + offset, xAt(i + offset)))));
  }
  EXPECT_LE(assume.conditions().size(), before + 1);
  const int64_t longest = (kLimit - 1 - 40) / 6 * 2 + 2;
  EXPECT_TRUE(assumptionsHoldFor(longest));
  EXPECT_FALSE(assumptionsHoldFor(longest + 1));
}

TEST_F(IndicesFitIn32Bits, LargeSymbolicSizesDoNotFit) {
  assume.introduce(n, Scalar{kLimit / 2});
  EXPECT_FALSE(fits(loopOver(i, copy(i * 4))));
}

using WithNarrowIndices = LoopTest;

TEST_F(WithNarrowIndices, DividesExactlyWithNoDivision) {
  constexpr int64_t kMost = INT32_MAX;
  const Expr k = loopVariable("k", indexConstant(kMost + 1));
  const Buffer out = Buffer::flat("out", DType::Index);
  const KernelCall call =
      withNarrowIndices(extractKernel(loopOver(k, Store{out, {floorDiv(k, n)}, floorMod(k, n)})));
  const For& loop = *call.kernel.body.as<For>();
  for (const Expr& node : allNodesOf(loop.body)) {
    EXPECT_TRUE(node.op() != Op::FloorDiv && node.op() != Op::FloorMod);
  }

  const auto expectExact = [&](int64_t dividend, int64_t divisor) {
    const Scalar input{divisor};
    std::vector<Scalar> values(call.scalars.size());
    HostProgram({&n, 1}, {}, call.scalars).run(&input, values.data());
    ExprMap known = {{loop.variable, indexConstant(dividend)}};
    for (size_t position = 0; position < values.size(); ++position) {
      const Expr& parameter = call.kernel.scalars[position];
      known.emplace(parameter, constant(parameter.dtype(), values[position]));
    }
    const Store store = *substitute(loop.body, known).as<Store>();
    EXPECT_EQ(store.indices[0].integer(), dividend / divisor) << dividend << " / " << divisor;
    EXPECT_EQ(store.value.integer(), dividend % divisor) << dividend << " % " << divisor;
  };
  for (int64_t power = 2; power <= kMost; power *= 2) {
    for (const int64_t divisor : {power - 1, power, power + 1, power / 2 * 3, power * 2 - 1}) {
      const int64_t lastMultiple = kMost / divisor * divisor;
      for (const int64_t dividend : {divisor - 1, divisor, lastMultiple - 1, lastMultiple, kMost}) {
        expectExact(dividend, divisor);
      }
    }
  }
}

}  // namespace
}  // namespace fusewire
