#include <gmock/gmock.h>

#include <algorithm>
#include <array>

#include "tensorexpr/ir/traversal.h"
#include "tests/llvm_codegen/harness.h"

namespace fusewire {
namespace {

using testing::ContainsRegex;
using testing::Not;

FUSEWIRE_ISA_SUITE(Access);

constexpr int64_t kPlane = 70;

Expr plane() {
  return symbol("plane", DType::Index, {1, 1000});
}

struct Pattern {
  const char* name;
  Expr (*indexOf)(const Expr& lane);
  bool canStore = true;
  bool hasWindows = true;
};

constexpr Pattern kDense = {"dense", [](const Expr& i) { return i; }};
constexpr std::array kPatterns = {
    kDense,
    Pattern{"stride 2", [](const Expr& i) { return 2 * i; }},
    Pattern{"stride 3", [](const Expr& i) { return 3 * i; }},
    Pattern{"reversed", [](const Expr& i) { return -i; }},
    Pattern{"padded", [](const Expr& i) { return 4 * floorDiv(i, 3) + floorMod(i, 3); }},
    Pattern{"planes", [](const Expr& i) { return floorMod(i, 3) * plane() + floorDiv(i, 3); }},
    Pattern{"repeated", [](const Expr& i) { return floorDiv(i, 3); }, false},
    Pattern{"cyclic", [](const Expr& i) { return floorMod(i, 3); }, false},
    Pattern{"broadcast", [](const Expr&) { return indexConstant(0); }, false},
    Pattern{"far apart", [](const Expr& i) { return 67 * i; }, true, false},
    Pattern{"any stride", [](const Expr& i) { return plane() * i; }, true, false},
};

/// Loads and stores `count` lanes in `pattern`, in arrays that end at the outermost elements.
/// `extent` is `count` as a constant or as a symbol.
Case copying(const Pattern& pattern, DType dtype, int lanes, const Expr& extent, int count) {
  std::vector<int64_t> indices;
  for (int lane = 0; lane < count; ++lane) {
    const Expr index = pattern.indexOf(indexConstant(lane));
    indices.push_back(substitute(index, {{plane(), indexConstant(kPlane)}})->value.bits);
  }
  const auto [lowest, highest] = std::ranges::minmax(indices);
  const Array source = counting("source", dtype, highest - lowest + 1);
  const Array dense = counting("dense", dtype, count);
  const Array target{Buffer::flat("target", dtype), Scalars(source.contents.size())};

  const Expr lane = loopVariable("lane", indexConstant(lanes));
  const Expr start = symbol("start", DType::Index);
  const Expr index = start + pattern.indexOf(lane);
  const Expr value = load(source.buffer, {index});
  Block body{{Store{dense.buffer, {lane}, value}}};
  if (pattern.canStore) {
    body.statements.emplace_back(Store{target.buffer, {index}, value});
  }
  Case result{vectorLoop(lane, extent, lanes, body),
              {source, dense, target},
              {{start, {-lowest}}, {plane(), {kPlane}}}};
  if (extent.op() == Op::Symbol) {
    result.scalars.emplace_back(extent, Scalar{count});
  }
  return result;
}

TEST_P(Access, PatternsStayWithinTheirElements) {
  const Expr extent = symbol("extent", DType::Index);
  for (const Pattern& pattern : kPatterns) {
    for (const auto& [dtype, lanes] : {std::pair{DType::UInt8, 4 * floatLanes()},
                                       {DType::BFloat16, floatLanes()},
                                       {DType::Float32, 2 * floatLanes()},
                                       {DType::Int64, floatLanes()}}) {
      SCOPED_TRACE(testing::Message() << pattern.name << ", " << nameOf(dtype) << " x " << lanes);
      for (const int count : {lanes, lanes - 3}) {
        expectSameAsInterpreter(copying(pattern, dtype, lanes, indexConstant(count), count));
      }
      const auto masked = backend().compile(copying(pattern, dtype, lanes, extent, 1).kernel());
      for (const int count : {1, 2, (lanes / 2) + 1, lanes - 1, lanes}) {
        expectSameAsInterpreter(*masked, copying(pattern, dtype, lanes, extent, count));
      }
    }
  }
}

TEST_P(Access, CloseLanesNeedNoGatherOrScatter) {
  if (GetParam() != VectorIsa::Avx512) {
    GTEST_SKIP() << "only AVX-512 has masks for every dtype";
  }
  for (const Pattern& pattern : kPatterns) {
    for (const DType dtype : {DType::UInt8, DType::Float32}) {
      if (pattern.hasWindows) {
        EXPECT_THAT(assemblyOf(copying(pattern, dtype, 16, indexConstant(16), 16).kernel()),
                    Not(ContainsRegex("gather|scatter|pinsr|pextr")))
            << pattern.name << ", " << nameOf(dtype);
      }
    }
  }
}

TEST_P(Access, UsesWholeRegisters) {
  const int lanes = floatLanes();
  const std::string assembly =
      assemblyOf(copying(kDense, DType::Float32, lanes, indexConstant(lanes), lanes).kernel());
  const std::string prefix = std::string(1, "xyz"[static_cast<int>(GetParam())]);
  EXPECT_THAT(assembly, ContainsRegex("mov.*%" + prefix + "mm"));
}

TEST_P(Access, NothingIsReadWithoutAnActiveLane) {
  const Array empty = counting("empty", DType::Float32, 0);
  const Array out = counting("out", DType::Float32, 8);
  const Expr zero = symbol("zero", DType::Index);
  const Expr lane = loopVariable("lane", indexConstant(8));
  const auto storing = [&](const Expr& predicate) {
    const Expr value =
        load(empty.buffer, {zero}, predicate) + load(empty.buffer, {lane}, predicate);
    return Store{out.buffer, {lane}, value};
  };
  const Expr always = boolConstant(true);
  const Expr all = indexConstant(8);
  for (const For& loop : {vectorLoop(lane, zero, 8, storing(always)),
                          vectorLoop(lane, zero - (1L << 32) + 4, 8, storing(always)),
                          vectorLoop(lane, all, 8, If{lt(lane, zero), storing(always)}),
                          vectorLoop(lane, all, 8, If{lt(0, zero), storing(always)}),
                          vectorLoop(lane, all, 8, storing(lt(lane, zero))),
                          vectorLoop(lane, all, 8, storing(lt(0, zero)))}) {
    expectSameAsInterpreter({loop, {empty, out}, {{zero, {0}}}});
  }
}

TEST_P(Access, PredicatesAndBranchesMaskLanes) {
  const Expr size = symbol("size", DType::Index, {0, 1000});
  for (const DType dtype : {DType::Bool, DType::Float16, DType::Float32, DType::Float64}) {
    const Array in = counting("in", dtype, 20);
    const Array out = counting("out", dtype, 4L * 45);
    const Stmt body = elementwise(indexConstant(45), floatLanes(), [&](const Expr& i) {
      const Expr inside = ge(i, 5) & lt(i - 5, size);
      const Expr halved = load(in.buffer, {floorDiv(i, 2)}, lt(i, 39));
      return Block{{
          Store{out.buffer, {i}, load(in.buffer, {i - 5}, inside)},
          Store{out.buffer, {i + 45}, load(in.buffer, {size - 1}, inside)},
          If{eq(floorMod(i, 3), 0), Store{out.buffer, {floorDiv(i, 3) + 90}, halved},
             If{inside, Store{out.buffer, {179 - i}, load(in.buffer, {i - 5})}}},
      }};
    });
    SCOPED_TRACE(nameOf(dtype));
    expectSameAsInterpreter({body, {in, out}, {{size, {20}}}});
  }
}

TEST_P(Access, GathersAndScattersByLoadedIndices) {
  constexpr int kCount = 21;
  Array order{Buffer::flat("order", DType::Int64)};
  for (int64_t at = 0; at < kCount; ++at) {
    order.contents.push_back({at == 7 ? int64_t{1} << 40 : at * 8 % kCount});
  }
  for (const DType dtype : {DType::Int8, DType::Int16, DType::Float32, DType::Float64}) {
    const Array in = counting("in", dtype, kCount);
    const Array gathered = counting("gathered", dtype, kCount);
    const Array scattered = counting("scattered", dtype, kCount);
    const Stmt body = elementwise(indexConstant(kCount), floatLanes(), [&](const Expr& i) {
      const Expr index = cast(DType::Index, load(order.buffer, {i}));
      const Expr valid = lt(index, kCount);
      return Block{{Store{gathered.buffer, {i}, load(in.buffer, {index}, valid)},
                    If{valid, Store{scattered.buffer, {index}, load(in.buffer, {i})}}}};
    });
    expectSameAsInterpreter({body, {order, in, gathered, scattered}});
  }
}

Case transposing(DType dtype, int rows, int columns) {
  const Expr row = loopVariable("row", indexConstant(rows));
  const Expr column = loopVariable("column", indexConstant(columns));
  const Array in = counting("in", dtype, ((rows - 1) * kPlane) + columns);
  const Array out = counting("out", dtype, int64_t{rows} * columns);
  const Buffer tile = Buffer::flat("tile", dtype);
  const Store copy{tile, {column * rows + row}, load(in.buffer, {row * plane() + column})};
  const Block body{{
      vectorLoop(column, column->limit, columns, vectorLoop(row, row->limit, rows, copy)),
      elementwise(indexConstant(int64_t{rows} * columns), rows,
                  [&](const Expr& i) { return Store{out.buffer, {i}, load(tile, {i})}; }),
  }};
  return {Allocate{tile, int64_t{rows} * columns, body}, {in, out}, {{plane(), {kPlane}}}};
}

TEST_P(Access, TransposingCopies) {
  for (const DType dtype : {DType::Bool, DType::BFloat16, DType::Float32, DType::Float64}) {
    for (const auto& [rows, columns] : {std::pair{2, 2}, {floatLanes(), floatLanes()}, {8, 4}}) {
      SCOPED_TRACE(testing::Message() << nameOf(dtype) << " " << rows << " x " << columns);
      expectSameAsInterpreter(transposing(dtype, rows, columns));
    }
  }
  EXPECT_THAT(assemblyOf(transposing(DType::Float32, floatLanes(), floatLanes()).kernel()),
              Not(ContainsRegex("gather|scatter|movss|insertps")));
}

}  // namespace
}  // namespace fusewire
