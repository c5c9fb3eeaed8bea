// Rounding, and keeping values within bounds.

#include <cmath>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/operators/common/torch_version.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using enum Promotion;

Lower rounding(Op op) {
  return elementwise(NotBool,
                     [op](const Expr& x) { return isFloat(x.dtype()) ? apply(op, {x}) : x; });
}

Value round(Call& call) {
  if (!call.has("decimals")) {
    return rounding(Op::Round)(call);
  }
  const Elementwise op(call, FloatOnly, 1);
  const auto decimals = static_cast<double>(call.integer("decimals"));
  const DType stepType = op.isCpu() ? op.mathType() : op.dtype();
  const Expr scale = cast(op.mathType(), constant(stepType, std::pow(10.0, std::abs(decimals))));
  const auto nearest = [&](const Expr& x) { return apply(Op::Round, {roundedTo(stepType, x)}); };
  return op.compute([&](const Expr& x) {
    return decimals < 0 ? nearest(x / scale) * scale : over(nearest(times(x, scale)), scale);
  });
}

Expr fraction(const Expr& x) {
  return x - apply(Op::Trunc, {x});
}

Expr maximumOfNumbers(const Expr& a, const Expr& b) {
  return select(isNan(b), a, atLeast(b, a));
}

Expr minimumOfNumbers(const Expr& a, const Expr& b) {
  return select(isNan(b), a, atMost(b, a));
}

/// Limits elements to bounds that are numbers, or null.
ElementFormula limiter(Assumptions& assume, const Elementwise& op, const Expr& min,
                       const Expr& max) {
  for (const Expr& bound : {min, max}) {
    if (bound.defined() && assume.holds(isNan(bound))) {
      return [bound](const Expr& /*x*/) { return bound; };
    }
    const bool mayWrap = bound.defined() && op.dtype() == DType::UInt8 && isTorchAtLeast(2, 15);
    refuseUnless(!mayWrap || assume.holds(ge(bound, 0)),
                 "from PyTorch 2.15 on, a negative bound of an unsigned tensor does not wrap");
  }
  const auto convert = [&](const Expr& bound) {
    return bound.defined() ? op.parameter(bound, Rounded::OnCpu) : bound;
  };
  return [low = convert(min), high = convert(max)](const Expr& x) {
    const Expr raised = low.defined() ? atLeast(x, low) : x;
    return high.defined() ? atMost(raised, high) : raised;
  };
}

Tensor clampToNumbers(Call& call, const Value::List& operands) {
  Lowering& lowering = call.lowering();
  const Tensor self = call.tensor("self");
  const DType dtype = isFloat(self.dtype())
                          ? self.dtype()
                          : resultType(operands, lowering.globalState().defaultFloat);
  const Elementwise op(lowering, NotBool, {converted(lowering, self, dtype)});
  const auto bound = [&](const char* name) { return call.has(name) ? call.scalar(name) : Expr(); };
  return op.compute(limiter(call.assume(), op, bound("min"), bound("max")));
}

Tensor clampToTensors(Call& call) {
  const Tensor self = call.tensor("self");
  if (!call.has("max")) {
    return Elementwise(call.lowering(), Any, {self, call.tensor("min")}).compute(maximum);
  }
  if (!call.has("min")) {
    return Elementwise(call.lowering(), Any, {self, call.tensor("max")}).compute(minimum);
  }
  return Elementwise(call, NotBool, 3).compute([](const Expr& x, const Expr& min, const Expr& max) {
    return minimum(maximum(x, min), max);
  });
}

Value clamp(Call& call) {
  Value::List operands = {call.get("self")};
  for (const char* name : {"min", "max"}) {
    if (call.has(name)) {
      operands.push_back(call.get(name));
    }
  }
  refuseUnless(operands.size() > 1, "it has no bound");
  return operands.back().is<Expr>() ? clampToNumbers(call, operands) : clampToTensors(call);
}

/// Unlike `clamp`, it keeps its input's dtype.
Tensor hardtanhBetween(Call& call, Expr min, Expr max) {
  const Elementwise op(call, NotBool, 1);
  if (!isFloat(op.dtype())) {
    min = checkedCast(call.assume(), DType::Int64, min);
    max = checkedCast(call.assume(), DType::Int64, max);
    refuseUnless(op.dtype() != DType::UInt8 || isTorchAtLeast(2, 15) ||
                     call.assume().holds(ge(minOf(min, max), 0)),
                 "an unsigned tensor has a negative bound");
  }
  return op.computeLikeFirst(limiter(call.assume(), op, min, max));
}

Value hardtanh(Call& call) {
  return hardtanhBetween(call, call.scalar("min_val"), call.scalar("max_val"));
}

Value relu6(Call& call) {
  return hardtanhBetween(call, indexConstant(0), indexConstant(6));
}

Value nanToNum(Call& call) {
  const Elementwise op(call, Any, 1);
  const auto replacement = [&](const char* name, double otherwise) {
    return cast(op.mathType(), call.has(name) ? call.scalar(name) : floatNumber(otherwise));
  };
  const double largest = isFloat(op.dtype()) ? largestFinite(op.dtype()) : 0;
  const Expr forNan = replacement("nan", 0);
  const Expr forPositive = replacement("posinf", largest);
  const Expr forNegative = replacement("neginf", -largest);
  if (!isFloat(op.dtype())) {
    return op.computeLikeFirst(identity);
  }
  return op.computeLikeFirst([&](const Expr& x) {
    const Expr bounded =
        select(eq(x, kInfinity), forPositive, select(eq(x, -kInfinity), forNegative, x));
    return select(isNan(x), forNan, bounded);
  });
}

}  // namespace

Operators boundOperators() {
  return {
      {"aten::ceil", rounding(Op::Ceil)},
      {"aten::floor", rounding(Op::Floor)},
      {"aten::trunc", rounding(Op::Trunc)},
      {"aten::round", round},
      {"aten::frac", elementwise(FloatOnly, fraction)},
      {"aten::maximum", elementwise(Any, maximum)},
      {"aten::minimum", elementwise(Any, minimum)},
      {"aten::fmax", elementwise(Any, maximumOfNumbers)},
      {"aten::fmin", elementwise(Any, minimumOfNumbers)},
      {"aten::clamp", clamp},
      {"aten::clamp_min", clamp},
      {"aten::clamp_max", clamp},
      {"aten::hardtanh", hardtanh},
      {"aten::relu6", relu6},
      {"aten::nan_to_num", nanToNum},
  };
}

}  // namespace fusewire
