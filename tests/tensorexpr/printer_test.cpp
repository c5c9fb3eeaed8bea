#include "tensorexpr/ir/printer.h"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "tests/tensorexpr/loop_builders.h"

namespace fusewire {
namespace {

class Printer : public ::testing::Test {
 protected:
  const Expr a = symbol("a", DType::Float32);
  const Expr b = symbol("b", DType::Float32);
  const Expr p = symbol("p", DType::Bool);
  const Expr q = symbol("q", DType::Bool);
  const Expr n = symbol("n", DType::Index, {.min = 2});
  const Expr i = loopVariable("i", n);
  const Expr j = counter("j", 16);
  const Buffer x = Buffer::flat("x", DType::Float32);
  const Buffer out = Buffer::flat("out", DType::Float32);
};

TEST_F(Printer, ConstantsShowTheirDtype) {
  EXPECT_EQ(toString(indexConstant(-3)), "-3");
  EXPECT_EQ(toString(boolConstant(true)), "true");
  EXPECT_EQ(toString(constant(DType::UInt8, 3)), "3u8");
  EXPECT_EQ(toString(constant(DType::Int64, 3)), "3i64");
  EXPECT_EQ(toString(constant(DType::Float16, 3)), "3.0f16");
  EXPECT_EQ(toString(constant(DType::BFloat16, 3)), "3.0bf16");
  EXPECT_EQ(toString(constant(DType::Float32, 3)), "3.0f");
  EXPECT_EQ(toString(constant(DType::Float64, 3)), "3.0");
}

TEST_F(Printer, FloatsShowEveryBit) {
  EXPECT_EQ(toString(constant(DType::Float32, 0.1)), "0.1f");
  EXPECT_EQ(toString(constant(DType::Float32, std::nextafter(0.1F, 1.0F))), "0.10000001f");
  EXPECT_EQ(toString(constant(DType::Float64, 0.1 + 0.2)), "0.30000000000000004");
  EXPECT_EQ(toString(constant(DType::Float32, -0.0)), "-0.0f");
  EXPECT_EQ(toString(constant(DType::Float32, Scalar{1})), "1e-45f");
  EXPECT_EQ(toString(constant(DType::Float16, -HUGE_VAL)), "float16(-inf)");
  EXPECT_EQ(toString(constant(DType::Float32, Scalar{0xffc00001})), "float32(nan:0xffc00001)");
}

TEST_F(Printer, UsesOnlyTheParenthesesThatAreNeeded) {
  EXPECT_EQ(toString(a + b * a), "a + b * a");
  EXPECT_EQ(toString((a + b) * a), "(a + b) * a");
  EXPECT_EQ(toString(a + b + a), "a + b + a");
  EXPECT_EQ(toString(a + (b + a)), "a + (b + a)");
  EXPECT_EQ(toString(-(-a) * -(a * b)), "-(-a) * -(a * b)");
  EXPECT_EQ(toString((lt(a, b) & ~p) | q), "a < b && !p || q");
  EXPECT_EQ(toString(p & (q | eq(lt(a, b), p))), "p && (q || (a < b) == p)");
  EXPECT_EQ(toString(select(p, select(q, a, b), select(q, b, a))), "p ? (q ? a : b) : q ? b : a");
  EXPECT_EQ(toString(floorMod(floorDiv(i, 3), n)), "i / 3 % n");
}

TEST_F(Printer, SpellsCallsAndLoads) {
  EXPECT_EQ(toString(apply(Op::Pow, {a, b})), "pow(a, b)");
  EXPECT_EQ(toString(floorDiv(cast(DType::Int8, a), 2)), "floor_div(int8(a), 2i8)");
  EXPECT_EQ(toString(bitcast(DType::Int32, a)), "bitcast<int32>(a)");
  EXPECT_EQ(toString(load({"m", DType::Int8, {n, n}}, {i, j}, p, true)), "m.early[i, j if p]");
}

TEST_F(Printer, NamesASharedValueInTheScopeThatFirstNeedsIt) {
  const Expr outer = apply(Op::Exp, {load(x, {i}) * 0.125 + a});
  const Expr inner = apply(Op::Tanh, {load(x, {i * 16 + j}) * outer});
  const Stmt body = Block{{Store{out, {i}, outer}, loopOver(j, Store{out, {j}, inner * inner})}};
  EXPECT_EQ(toString(loopOver(i, body)), R"(for (i < n) {
  $0 = exp(x[i] * 0.125f + a);
  out[i] = $0;
  for (j < 16) {
    $1 = tanh(x[i * 16 + j] * $0);
    out[j] = $1 * $1;
  }
}
)");
}

TEST_F(Printer, DoesNotReuseANameAfterAStoreToWhatItRead) {
  const Store update{x, {n}, apply(Op::Exp, {load(x, {n}) * 0.125 + a})};
  EXPECT_EQ(toString(Block{{update, update}}), R"($0 = exp(x[n] * 0.125f + a);
x[n] = $0;
$1 = exp(x[n] * 0.125f + a);
x[n] = $1;
)");
}

TEST_F(Printer, IsLinearOnChainsAndDiamonds) {
  constexpr size_t kSteps = 2000;
  Expr chain = a;
  Expr diamonds = a;
  for (size_t step = 0; step < kSteps; ++step) {
    chain = chain * b;
    diamonds = diamonds * diamonds;
  }
  EXPECT_LT(toString(chain).size(), 10 * kSteps);
  EXPECT_LT(toString(diamonds).size(), 30 * kSteps);
}

TEST_F(Printer, ShowsEveryKindOfStatement) {
  const Buffer tile = Buffer::flat("tile", DType::Float32);
  const Allocate total{Buffer::flat("sum", DType::Float32), 1,
                       Store{out, {i}, a, StoreKind::AtomicAdd}, true};
  const For fill = withExtent(
      loopOver(j, LoopKind::Vector, alignedStore(tile, j, alignedLoad(x, j))), minOf(n, 16));
  const Allocate body{tile, 16, Block{{fill, Barrier{}, If{p, total, Check{q}}}}};
  EXPECT_EQ(toString({"k", {x, out}, {n, a}, loopOver(i, LoopKind::Parallel, body), true}),
            R"(kernel k(float32* x, float32* out, index n in [2, ...], float32 a) narrow_indices {
  for (i < n) parallel(1) {
    allocate float32 tile[16] {
      for (j < min(n, 16) of 16) vector(16) {
        tile.aligned[j] = x.aligned[j];
      }
      barrier;
      if (p) {
        allocate per thread float32 sum[1] {
          atomic out[i] += a;
        }
      } else {
        check(q);
      }
    }
  }
}
)");
}

TEST_F(Printer, KernelsThatDifferPrintDifferently) {
  const Store copy{out, {j}, load(x, {j})};
  std::vector<Kernel> kernels = {
      {"k", {x, out}, {n}, loopOver(j, copy), true},
      {"k", {x, out}, {n}, loopOver(j, copy), false, true},
      {"k", {out, x}, {n}, loopOver(j, copy)},
      {"k", {x, out}, {symbol("n", DType::Index, {2, 9})}, loopOver(j, copy)},
      {"k", {x, out}, {n}, withExtent(loopOver(j, copy), indexConstant(8))},
      {"k", {x, out}, {n}, loopOver(j, alignedStore(out, j, load(x, {j})))},
      {"k", {x, out}, {n}, loopOver(j, Store{out, {j}, alignedLoad(x, j)})},
  };
  for (const LoopKind kind : {LoopKind::Serial, LoopKind::Unordered, LoopKind::Parallel,
                              LoopKind::Vector, LoopKind::GpuBlock, LoopKind::GpuThread}) {
    kernels.push_back({"k", {x, out}, {n}, loopOver(j, kind, copy)});
  }
  std::set<std::string> texts;
  for (const Kernel& kernel : kernels) {
    EXPECT_TRUE(texts.insert(toString(kernel)).second) << toString(kernel);
  }
}

}  // namespace
}  // namespace fusewire
