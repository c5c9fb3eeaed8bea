#include "tensorexpr/ir/traversal.h"

#include <gmock/gmock.h>

#include "tensorexpr/ir/printer.h"
#include "tensorexpr/ir/value_scopes.h"
#include "tests/tensorexpr/loop_builders.h"

namespace fusewire {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

class Traversal : public ::testing::Test {
 protected:
  /// Has 2^levels paths from its root to `leaf`.
  static Expr diamonds(Expr leaf, int levels) {
    for (int level = 0; level < levels; ++level) {
      leaf = leaf * -leaf;
    }
    return leaf;
  }

  const Expr a = symbol("a", DType::Float32);
  const Expr b = symbol("b", DType::Float32);
  const Expr i = counter("i", 8);
  const Expr j = counter("j", 8);
  const Buffer x = Buffer::flat("x", DType::Float32);
  const Buffer y = Buffer::flat("y", DType::Float32);
};

using Scopes = Traversal;

TEST_F(Traversal, VisitsOperandsFirstAndSharedNodesOnce) {
  EXPECT_THAT(postOrder(-a * b + -a), ElementsAre(a, -a, b, -a * b, -a * b + -a));
  EXPECT_THAT(postOrder(-a * b, [&](const Expr& node) { return node == -a; }),
              ElementsAre(b, -a * b));
}

TEST_F(Traversal, IsLinearOnDiamonds) {
  const Expr root = diamonds(a, 100);
  EXPECT_THAT(postOrder(root), SizeIs(201));
  EXPECT_TRUE(contains(root, a));
  EXPECT_FALSE(contains(root, b));
  EXPECT_EQ(substitute(root, {{a, b}}), diamonds(b, 100));

  int visits = 0;
  Rewriter counting([&](const Expr& node) {
    ++visits;
    return node;
  });
  EXPECT_EQ(counting(root), root);
  EXPECT_EQ(counting(-root), -root);
  EXPECT_EQ(visits, 202);
}

TEST_F(Traversal, AVeryDeepExpressionNeedsNoStack) {
  const Expr root = diamonds(a, 100000);
  EXPECT_THAT(postOrder(root), SizeIs(200001));
}

TEST_F(Traversal, SubstitutesAllAtOnceAndSimplifies) {
  EXPECT_EQ(substitute(a - b, {{a, b}, {b, a}}), b - a);
  EXPECT_EQ(substitute(load(x, {i + j}), {{i, 7 - j}}), load(x, {indexConstant(7)}));
}

TEST_F(Traversal, BlocksFlattenAndConstantBranchesVanish) {
  const Stmt store = Store{x, {i}, a};
  EXPECT_EQ(Stmt(Block{{Stmt(), store}}), store);
  EXPECT_THAT(statementsOf(Block{{Block{{store, store}}, store}}), SizeIs(3));
  EXPECT_EQ(Stmt(If{lt(i, 8), store, Barrier{}}), store);
  EXPECT_TRUE(Stmt(If{lt(i, 0), store}).empty());
}

TEST_F(Traversal, WalksStatements) {
  const Stmt store = Store{y, {i}, a + load(x, {j})};
  const Stmt inner = For{j, i, store};
  const Stmt loop = loopOver(i, inner);
  Stmts visited;
  forEachStmt(loop, [&](const Stmt& stmt) { visited.push_back(stmt); });
  EXPECT_THAT(visited, ElementsAre(loop, inner, store));
  EXPECT_THAT(expressionsOf(store), ElementsAre(a + load(x, {j}), i));
  EXPECT_THAT(allNodesOf(loop), Contains(load(x, {j})).Times(1));
}

TEST_F(Traversal, FindsDependentsAndLargestNodes) {
  const Expr byRow = a * load(x, {i});
  const Expr root = (byRow + load(y, {j})) * byRow;
  const ExprSet byColumn = dependentsOf({&j, 1}, {&root, 1});
  EXPECT_EQ(byColumn, (ExprSet{j, load(y, {j}), byRow + load(y, {j}), root}));
  const auto isFixedFloat = [&](const Expr& e) {
    return !byColumn.contains(e) && isFloat(e.dtype());
  };
  EXPECT_THAT(largestNodes({&root, 1}, isFixedFloat), ElementsAre(byRow));
}

TEST_F(Traversal, RewritesStatements) {
  const auto nest = [&](const Expr& variable, Stmt last) {
    return Stmt(loopOver(variable, Block{{Store{x, {variable}, a}, std::move(last)}}));
  };
  const auto dropBarriers = [](const Stmt& s) { return s.as<Barrier>() != nullptr ? Stmt() : s; };
  EXPECT_EQ(substitute(nest(i, {}), {{i, j}}), nest(j, {}));
  EXPECT_EQ(rewriteStmts(nest(i, Barrier{}), dropBarriers), nest(i, {}));
}

TEST_F(Scopes, ValuesLastUntilTheirScopeCloses) {
  ValueScopes<int> values;
  values.bind(-a, 1);
  values.open();
  values.bind(b, 2);
  EXPECT_THAT(values.missing(-a * b), ElementsAre(-a * b));
  values.close();
  EXPECT_EQ(values.at(-a), 1);
  EXPECT_EQ(values.find(b), nullptr);
}

TEST_F(Scopes, AStoreForgetsOnlyWhatWasComputedFromItsBuffer) {
  const Expr fromX = load(x, {i});
  const Expr sum = -fromX + load(y, {i});
  ValueScopes<int> values;
  for (const Expr& node : postOrder(sum)) {
    values.bind(node, 0);
  }
  EXPECT_THAT(values.missing(sum), IsEmpty());
  values.open();
  values.forgetOverwrittenBy(loopOver(j, Store{x, {j}, a}));
  values.close();
  EXPECT_THAT(values.missing(sum), ElementsAre(fromX, -fromX, sum));
}

}  // namespace
}  // namespace fusewire
