#pragma once

#include <array>
#include <cmath>

#include "tests/llvm_codegen/harness.h"

namespace fusewire {

/// The functions that are polynomials in float32, in the order of the manual's table.
constexpr std::array kInlined = {Op::Exp,   Op::Exp2, Op::Expm1, Op::Log, Op::Log2, Op::Log10,
                                 Op::Log1p, Op::Tanh, Op::Erf,   Op::Sin, Op::Cos,  Op::Lgamma};

constexpr double kPromisedUlps = 2;

/// SLEEF serves the others, and near their zeros bounds only the absolute error.
inline bool isPromised(Op op, float x) {
  return op != Op::Lgamma || x >= 0 || std::isnan(x);
}

/// A kernel that takes an array of float32, one of `dtype`, and their length. It fills the second
/// with `op` of the first, computed in `dtype`.
inline Kernel applying(Op op, int lanes, DType dtype = DType::Float32) {
  const Buffer in = Buffer::flat("in", DType::Float32);
  const Buffer out = Buffer::flat("out", dtype);
  const Expr count = symbol("count", DType::Index, {0, 1 << 30});
  const auto store = [&](const Expr& i) {
    return Store{out, {i}, apply(op, {cast(dtype, load(in, {i}))})};
  };
  return {"maths", {in, out}, {count}, elementwise(count, lanes, store)};
}

}  // namespace fusewire
