#include <array>
#include <cmath>
#include <limits>

#include "tests/llvm_codegen/harness.h"

namespace fusewire {
namespace {

FUSEWIRE_ISA_SUITE(Operations);

constexpr std::array kTensorTypes = {DType::Bool,    DType::UInt8,  DType::Int8,    DType::Int16,
                                     DType::Int32,   DType::Int64,  DType::Float16, DType::BFloat16,
                                     DType::Float32, DType::Float64};

Scalars edgeValues(DType dtype) {
  Scalars values;
  if (isFloat(dtype)) {
    for (const double value :
         {0.0,  1e-320, 1e-40, 6e-8,    0.3,    0.5, 1.0,    1.5,  2.5,   7.0,
          89.0, 300.7,  710.0, 65520.0, 0x1p31, 3e9, 0x1p63, 3e38, 1e308, HUGE_VAL}) {
      values.push_back(Scalar::ofDouble(dtype, value));
      values.push_back(Scalar::ofDouble(dtype, -value));
    }
    values.push_back(Scalar::ofDouble(dtype, std::nan("")));
    return values;
  }
  const int64_t highest = std::numeric_limits<int64_t>::max() >> (64 - (8 * byteSize(dtype)));
  for (const int64_t value : {0L, 1L, 2L, 6L, 33L, 64L, 257L, 16777217L, highest - 1, highest}) {
    values.push_back(Scalar::ofInteger(dtype, value));
    values.push_back(Scalar::ofInteger(dtype, -value - 1));
  }
  return values;
}

using Formulas = std::function<Exprs(const Expr& a, const Expr& b)>;

/// Stores each formula in an array of its own, for all elements of the two inputs.
Case applying(const Formulas& formulas, const Array& a, const Array& b, int lanes) {
  const int64_t count = std::ssize(a.contents);
  Case result{.arrays = {a, b}};
  result.body = elementwise(indexConstant(count), lanes, [&](const Expr& i) {
    Block stores;
    for (const Expr& value : formulas(load(a.buffer, {i}), load(b.buffer, {i}))) {
      const std::string name =
          std::string(nameOf(value.op())) + std::to_string(result.arrays.size());
      result.arrays.push_back(counting(name, value.dtype(), count));
      stores.statements.emplace_back(Store{result.arrays.back().buffer, {i}, value});
    }
    return stores;
  });
  return result;
}

Case onAllPairs(const Formulas& formulas, DType dtype, int lanes) {
  Array a{Buffer::flat("a", dtype)};
  Array b{Buffer::flat("b", dtype)};
  const Scalars values = edgeValues(dtype);
  for (const Scalar first : values) {
    a.contents.insert(a.contents.end(), values.size(), first);
    b.contents.insert(b.contents.end(), values.begin(), values.end());
  }
  return applying(formulas, a, b, lanes);
}

Formulas eachOf(const std::vector<Op>& ops) {
  return [ops](const Expr& a, const Expr& b) {
    Exprs results;
    for (const Op op : ops) {
      Exprs operands = {a, b, a};
      operands.resize(arityOf(op));
      results.push_back(apply(op, operands));
    }
    return results;
  };
}

std::vector<Op> opsFrom(Op first, Op last) {
  std::vector<Op> ops;
  for (auto op = static_cast<int>(first); op <= static_cast<int>(last); ++op) {
    ops.push_back(static_cast<Op>(op));
  }
  return ops;
}

TEST_P(Operations, Integers) {
  for (const DType dtype : {DType::UInt8, DType::Int8, DType::Int16, DType::Int32, DType::Int64}) {
    for (const int lanes : {0, floatLanes()}) {
      SCOPED_TRACE(testing::Message() << nameOf(dtype) << " x " << lanes);
      expectSameAsInterpreter(onAllPairs(eachOf(opsFrom(Op::Add, Op::ShiftRight)), dtype, lanes));
    }
  }
}

TEST_P(Operations, DivisionByConstants) {
  const Formulas formulas = [](const Expr& a, const Expr&) {
    return Exprs{a / 0, a / -1, a / 7, floorDiv(a, -3), floorMod(a, 0), floorMod(a, 8)};
  };
  for (const DType dtype : {DType::UInt8, DType::Int32, DType::Int64}) {
    expectSameAsInterpreter(onAllPairs(formulas, dtype, floatLanes()));
  }
}

TEST_P(Operations, BytesDividedByConstants) {
  Array bytes{Buffer::flat("a", DType::UInt8)};
  for (int64_t byte = 0; byte < 256; ++byte) {
    bytes.contents.push_back({byte});
  }
  const auto dividingBy = [&](double divisor) {
    const Formulas formulas = [&](const Expr& a, const Expr&) {
      return Exprs{cast(DType::Float32, a) / divisor,
                   cast(DType::Float32, cast(DType::BFloat16, a)) / divisor};
    };
    return applying(formulas, bytes, counting("b", DType::Bool, 256), floatLanes());
  };
  for (const double divisor : {255.0, 127.5, -255.0, -7.0, 0.0, 1e-40, 3e38, HUGE_VAL}) {
    SCOPED_TRACE(divisor);
    expectSameAsInterpreter(dividingBy(divisor));
  }
  EXPECT_EQ(assemblyOf(dividingBy(255).kernel()).find("vdivps"), std::string::npos);
}

TEST_P(Operations, Bools) {
  for (const int lanes : {0, 1, 2, 8 * floatLanes()}) {
    expectSameAsInterpreter(onAllPairs(eachOf(opsFrom(Op::Eq, Op::Not)), DType::Bool, lanes));
  }
}

TEST_P(Operations, AnyNonZeroByteIsTrue) {
  Array bytes = counting("bytes", DType::UInt8, 40);
  bytes.buffer.dtype = DType::Bool;
  const Formulas toInteger = [](const Expr& a, const Expr&) {
    return Exprs{cast(DType::Int32, a)};
  };
  expectSameAsInterpreter(applying(toInteger, bytes, counting("b", DType::Bool, 40), 8));
}

TEST_P(Operations, ExactFloats) {
  std::vector<Op> ops = opsFrom(Op::Fma, Op::Rsqrt);
  ops.insert(ops.end(), {Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Rem, Op::Neg, Op::Abs, Op::Eq,
                         Op::Ne, Op::Lt, Op::Le, Op::Min, Op::Max});
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    for (const int lanes : {0, floatLanes()}) {
      SCOPED_TRACE(testing::Message() << nameOf(dtype) << " x " << lanes);
      expectSameAsInterpreter(onAllPairs(eachOf(ops), dtype, lanes));
    }
  }
}

TEST_P(Operations, ApproximateFloats) {
  std::vector<Op> ops = opsFrom(Op::Exp, Op::Hypot);
  std::erase(ops, Op::Lgamma);
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    for (const int lanes : {0, 2, 2 * floatLanes()}) {
      SCOPED_TRACE(testing::Message() << nameOf(dtype) << " x " << lanes);
      expectSameAsInterpreter(onAllPairs(eachOf(ops), dtype, lanes), 2);
      // Near its zeros on the negative axis, SLEEF bounds only the absolute error of lgamma.
      expectSameAsInterpreter(onAllPairs(eachOf({Op::Lgamma}), dtype, lanes), 4);
    }
  }
}

TEST_P(Operations, CastsAndSelects) {
  const Formulas formulas = [](const Expr& a, const Expr& b) {
    Exprs results = {select(cast(DType::Bool, a), b, a), cast(DType::Index, a)};
    for (const DType dtype : kTensorTypes) {
      results.push_back(cast(dtype, a));
      if (byteSize(dtype) == byteSize(a.dtype()) && dtype != DType::Bool &&
          a.dtype() != DType::Bool) {
        results.push_back(bitcast(dtype, a));
      }
    }
    return results;
  };
  for (const DType dtype : kTensorTypes) {
    for (const int lanes : {0, 2 * floatLanes()}) {
      SCOPED_TRACE(testing::Message() << nameOf(dtype) << " x " << lanes);
      const Scalars values = edgeValues(dtype);
      expectSameAsInterpreter(applying(formulas, {Buffer::flat("a", dtype), values},
                                       counting("b", dtype, std::ssize(values)), lanes));
    }
  }
}

TEST_P(Operations, RoundingToReducedFloats) {
  // Every exponent, with mantissas at and beside the ties of both dtypes, and NaNs that carry.
  Array floats{Buffer::flat("a", DType::Float32)};
  for (int64_t high = 0; high < 512; ++high) {
    for (const int64_t tie : {0x1000, 0x3000, 0x8000, 0x18000, 0x400000, 0x7ff000, 0x7f8000}) {
      for (const int64_t low : {tie - 1, tie, tie + 1}) {
        floats.contents.push_back({(high << 23) | low});
      }
    }
  }
  const Formulas formulas = [](const Expr& a, const Expr&) {
    Exprs results;
    for (const DType dtype : {DType::Float16, DType::BFloat16}) {
      const Expr rounded = cast(DType::Float32, cast(dtype, a));
      results.insert(results.end(),
                     {cast(dtype, a), rounded, cast(dtype, rounded * 1.5 - rounded)});
    }
    return results;
  };
  const Array unused = counting("b", DType::Bool, std::ssize(floats.contents));
  expectSameAsInterpreter(applying(formulas, floats, unused, floatLanes()));
}

TEST_P(Operations, ScalarArgumentsAndConstantsOfEveryType) {
  Case test;
  Block stores;
  for (const DType dtype : kTensorTypes) {
    const std::string name(nameOf(dtype));
    const Scalar value = Scalar::ofInteger(dtype, -3);
    test.scalars.emplace_back(symbol("scalar_" + name, dtype), value);
    test.arrays.push_back(counting("out_" + name, dtype, 2));
    const Buffer& out = test.arrays.back().buffer;
    stores.statements.emplace_back(Store{out, {indexConstant(0)}, test.scalars.back().first});
    stores.statements.emplace_back(Store{out, {indexConstant(1)}, constant(dtype, value)});
  }
  test.body = stores;
  expectSameAsInterpreter(test);
}

TEST_P(Operations, IndicesBeyond32Bits) {
  const Expr offset = symbol("offset", DType::Index);
  const Expr divisor = symbol("divisor", DType::Index, {1, 100});
  Case test;
  test.body = elementwise(indexConstant(37), floatLanes(), [&](const Expr& i) {
    Block stores;
    for (const Expr& value :
         {i * i - 50, floorDiv(i - 20, divisor), floorMod(i, divisor), floorDiv(i + offset, 7),
          floorMod(offset - i, divisor), i * (1L << 30), maxOf(i, offset), lt(i, offset),
          le(offset, 3 * i), eq(20 - i, offset), ne(i + offset, 2 * i), lt(i * i, offset)}) {
      test.arrays.push_back(
          counting("out" + std::to_string(test.arrays.size()), value.dtype(), 37));
      stores.statements.emplace_back(Store{test.arrays.back().buffer, {i}, value});
    }
    return stores;
  });
  test.scalars = {{offset, {}}, {divisor, {3}}};
  const auto compiled = backend().compile(test.kernel());
  for (const int64_t value : {0L, 9L, -9L, (1L << 32) + 5, -(1L << 32) + 5, 1L << 31}) {
    test.scalars.front().second = {value};
    expectSameAsInterpreter(*compiled, test);
  }
}

TEST_P(Operations, ContractOnlyWhereAllowed) {
  const Formulas formula = [](const Expr& a, const Expr& b) { return Exprs{a * b + a}; };
  Kernel kernel = onAllPairs(formula, DType::Float32, floatLanes()).kernel();
  EXPECT_EQ(assemblyOf(kernel).find("vfmadd"), std::string::npos);
  kernel.allowContraction = true;
  EXPECT_EQ(assemblyOf(kernel).find("vfmadd") != std::string::npos, GetParam() != VectorIsa::Sse2);
}

}  // namespace
}  // namespace fusewire
