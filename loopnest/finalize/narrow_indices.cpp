#include "loopnest/finalize/narrow_indices.h"

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "loopnest/analysis/nest.h"
#include "tensorexpr/analysis/index_analysis.h"
#include "tensorexpr/ir/builders.h"
#include "tensorexpr/ir/control_flow.h"
#include "tensorexpr/ir/stmt_traversal.h"

namespace fusewire {
namespace {

/// For `a` in [0, 2^31), `a / divisor` is `a * multiplier >> shift`.
struct Reciprocal {
  Expr multiplier;  ///< An `Int32`, to be read without a sign.
  Expr shift;       ///< An `Int32`.
};

/// By theorem 4.2 of Granlund and Montgomery, "Division by invariant integers using
/// multiplication".
Reciprocal reciprocalOf(const Expr& divisor) {
  constexpr int kMantissaBits = 52;
  constexpr int kExponentBias = 1023;
  const Expr positive = cast(DType::Int64, maxOf(divisor, 1));
  const Expr asFloat = bitcast(DType::Int64, cast(DType::Float64, positive * 2 - 1));
  const Expr bitsOfDivisor =
      apply(Op::ShiftRight, operandPair(asFloat, kMantissaBits)) - kExponentBias;
  const Expr shift = bitsOfDivisor + std::numeric_limits<int32_t>::digits;
  const Expr multiplier = apply(Op::ShiftLeft, operandPair(1, shift)) / positive + 1;
  return {cast(DType::Int32, multiplier), cast(DType::Int32, shift)};
}

Expr withoutSign(const Expr& narrow) {
  return cast(DType::Int64, narrow) & std::numeric_limits<uint32_t>::max();
}

bool dividesByParameter(const Expr& node) {
  return (node.op() == Op::FloorDiv || node.op() == Op::FloorMod) && node.dtype() == DType::Index &&
         node.operand(1).op() == Op::Symbol && node.operand(0)->bounds.min >= 0 &&
         node.operand(1)->bounds.min >= 0;
}

/// `index <= limit`, with the constants moved to the right. The many indices of a plan then come
/// down to a few conditions.
Expr isAtMost(const Expr& index, int64_t limit) {
  constexpr int64_t kSmall = int64_t{1} << 20;  // With `kLarge`, these keep a product in range.
  constexpr int64_t kLarge = int64_t{1} << 42;
  if (index.op() == Op::Max) {
    return isAtMost(index.operand(0), limit) & isAtMost(index.operand(1), limit);
  }
  const int64_t operand = index->operands.size() == 2 ? index.operand(1).integer().value_or(0) : 0;
  if (operand <= 0 || operand > kSmall || limit < 0 || limit > kLarge) {
    return le(index, limit);
  }
  switch (index.op()) {
    case Op::Add:
      return isAtMost(index.operand(0), limit - operand);
    case Op::Sub:
      return isAtMost(index.operand(0), limit + operand);
    case Op::Mul:
      return isAtMost(index.operand(0), limit / operand);
    case Op::FloorDiv:
      return isAtMost(index.operand(0), (limit + 1) * operand - 1);
    default:
      return le(index, limit);
  }
}

Expr addParameter(KernelCall& call, const Expr& value) {
  call.kernel.scalars.push_back(symbol("p" + std::to_string(call.scalars.size()), value.dtype()));
  call.scalars.push_back(value);
  return call.kernel.scalars.back();
}

}  // namespace

bool indicesFitIn32Bits(const Stmt& body, Assumptions& assume) {
  using Limits = std::numeric_limits<int32_t>;
  Exprs indices = variablesBoundIn(body);
  const auto collect = [&](const Exprs& used) {
    indices.insert(indices.end(), used.begin(), used.end());
  };
  forEachStmt(body, [&](const Stmt& stmt) { collect(expressionsOf(stmt)); });
  for (const Expr& node : allNodesOf(body)) {
    if (!node->uniform) {  // The host computes the inside of a uniform one.
      collect(node->operands);
    }
  }

  Expr fits = boolConstant(true);
  ExprSet seen;
  for (const Expr& index : indices) {
    const bool isBounded = index->bounds.min >= Limits::min() && index->bounds.max <= Limits::max();
    if (index.dtype() != DType::Index || isBounded || !seen.insert(index).second) {
      continue;
    }
    const std::optional<SymbolicRange> range = rangeOf(index);
    if (!range) {
      return false;
    }
    fits = fits & ge(range->min, Limits::min()) & isAtMost(range->max, Limits::max());
  }
  if (!isLate(fits)) {
    return assume.holds(fits);
  }
  const bool isLikely = assume.estimate(fits) != 0;
  if (isLikely) {
    assume.expect(fits);
  }
  return isLikely;
}

KernelCall withNarrowIndices(KernelCall call) {
  std::unordered_map<Expr, Reciprocal> parameters;
  Rewriter multiply([&](const Expr& node) {
    if (!dividesByParameter(node)) {
      return node;
    }
    const Expr& dividend = node.operand(0);
    const Expr& divisor = node.operand(1);
    if (!parameters.contains(divisor)) {
      const Exprs& names = call.kernel.scalars;
      const auto [multiplier, shift] =
          reciprocalOf(call.scalars[std::ranges::find(names, divisor) - names.begin()]);
      parameters[divisor] = {addParameter(call, multiplier), addParameter(call, shift)};
    }
    const auto& [multiplier, shift] = parameters.at(divisor);
    const Expr scaled = withoutSign(dividend) * withoutSign(multiplier);
    const Expr quotient =
        cast(DType::Index, apply(Op::ShiftRight, {scaled, cast(DType::Int64, shift)}));
    // The maximum changes nothing, but tells later divisions that they need not mind the sign.
    return maxOf(node.op() == Op::FloorDiv ? quotient : dividend - quotient * divisor, 0);
  });
  call.kernel.body = rewriteExprs(call.kernel.body, multiply);
  call.kernel.narrowIndices = true;
  return call;
}

}  // namespace fusewire
