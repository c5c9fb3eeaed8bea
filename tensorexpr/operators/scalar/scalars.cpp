#include "tensorexpr/operators/scalar/scalars.h"

#include <algorithm>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Sizes are not multiplied by constants beyond this, and those of hashes start about here.
constexpr int64_t kLargeConstant = int64_t{1} << 24;

/// The call's `count` operands, all as floats if one of them is.
Exprs operandsOf(Call& call, size_t count) {
  Exprs operands;
  for (size_t position = 0; position < count; ++position) {
    operands.push_back(call.get(position).as<Expr>());
    refuseUnless(operands.back().dtype() != DType::Bool, "a bool is not a number");
  }
  if (operands.front().dtype() != operands.back().dtype()) {
    for (Expr& operand : operands) {
      operand = cast(DType::Float64, operand);
    }
  }
  return operands;
}

Exprs floatOperandsOf(Call& call, size_t count) {
  Exprs operands = operandsOf(call, count);
  for (Expr& operand : operands) {
    operand = cast(DType::Float64, operand);
  }
  return operands;
}

bool areInts(const Exprs& operands) {
  return operands.front().dtype() == DType::Index;
}

/// Whether `op` does not wrap. Sizes never do. Where the operands come late, it is a speculation.
bool staysInRange(Assumptions& assume, Op op, Exprs operands) {
  const auto isNoSize = [](const Expr& node) {
    return node.op() == Op::Symbol && node->bounds.min < 0;
  };
  const bool grows = op == Op::Add || op == Op::Sub || op == Op::Mul;
  if (!grows || std::ranges::none_of(postOrder(operands), isNoSize)) {
    return true;
  }
  for (Expr& operand : operands) {
    operand = cast(DType::Float64, operand);
  }
  const Expr fits = lt(apply(Op::Abs, {apply(op, std::move(operands))}), 0x1p62);
  if (assume.exampleOf(fits)) {
    return assume.holds(fits);
  }
  assume.expect(fits);
  return true;
}

/// Ints give an int, and floats a float.
Lower arithmetic(Op op) {
  return [op](Call& call) {
    const Exprs operands = operandsOf(call, arityOf(op));
    return areInts(operands) ? intArithmetic(call.assume(), op, operands) : apply(op, operands);
  };
}

Lower floatFunction(Op op) {
  return [op](Call& call) { return apply(op, floatOperandsOf(call, arityOf(op))); };
}

Lower roundToInt(Op op) {
  return [op](Call& call) {
    const Expr rounded = apply(op, floatOperandsOf(call, 1));
    return cast(DType::Index, checkedCast(call.assume(), DType::Int64, rounded));
  };
}

Lower bitwise(Op op) {
  return [op](Call& call) {
    const Expr a = call.scalar("a");
    const Expr b = call.scalar("b");
    const DType bits = wrappedType(a);
    return cast(a.dtype(), apply(op, {cast(bits, a), cast(bits, b)}));
  };
}

Lower conversion(DType dtype) {
  return [dtype](Call& call) { return cast(dtype, call.scalar("a")); };
}

Lower comparison(Expr (*compare)(const Expr&, const Expr&)) {
  return [compare](Call& call) {
    const Exprs operands = operandsOf(call, 2);
    return compare(operands[0], operands[1]);
  };
}

Value floorDivide(Call& call) {
  const Exprs operands = operandsOf(call, 2);
  if (!areInts(operands)) {
    return apply(Op::Floor, {operands[0] / operands[1]});
  }
  refuseUnless(call.assume().holds(ne(operands[1], 0)), "the divisor is 0");
  return intArithmetic(call.assume(), Op::FloorDiv, operands);
}

// Only TorchScript's own loops make these three: unrolling does the first, and `range` the others.

Value truncDivide(Call& call) {
  const Expr dividend = call.scalar("a");
  const Expr divisor = call.scalar("b");
  refuseUnless(call.assume().holds(gt(divisor, 0)), "the divisor is not positive");
  return select(lt(dividend, 0), -floorDiv(-dividend, divisor), floorDiv(dividend, divisor));
}

Value rangeLength(Call& call) {
  const int64_t step = call.integer("step");
  refuseUnless(step != 0 && std::abs(step) < kLargeConstant, "the step is 0 or huge");
  const Expr distance =
      intArithmetic(call.assume(), Op::Sub, {call.scalar("hi"), call.scalar("lo")});
  return maxOf(ceilDiv(step > 0 ? distance : -distance, std::abs(step)), 0);
}

Value rangeItem(Call& call) {
  const Expr offset =
      intArithmetic(call.assume(), Op::Mul, {call.scalar("index"), call.scalar("step")});
  return intArithmetic(call.assume(), Op::Add, {call.scalar("start"), offset});
}

/// TorchScript computes `(b + a % b) % b`, which rounds for floats and overflows for huge ints.
Value remainder(Call& call) {
  const Exprs operands = operandsOf(call, 2);
  const Expr& divisor = operands[1];
  if (!areInts(operands)) {
    return apply(Op::Rem, {divisor + apply(Op::Rem, operands), divisor});
  }
  constexpr int64_t kHuge = int64_t{1} << 62;
  refuseUnless(call.assume().holds(ne(divisor, 0) & gt(divisor, -kHuge) & lt(divisor, kHuge)),
               "the divisor is 0 or huge");
  return intArithmetic(call.assume(), Op::FloorMod, operands);
}

Value power(Call& call) {
  const Exprs operands = floatOperandsOf(call, 2);
  refuseUnless(!call.assume().holds(eq(operands[0], 0) & lt(operands[1], 0)),
               "0 has no negative power");
  return apply(Op::Pow, operands);
}

/// `op` is `Min` or `Max`. Of floats that are not in order, such as a NaN, it takes the second.
Lower extremum(Op op) {
  return [op](Call& call) {
    const Exprs operands = operandsOf(call, 2);
    if (areInts(operands)) {
      return apply(op, operands);
    }
    const Expr& a = operands[0];
    const Expr& b = operands[1];
    return select(op == Op::Min ? lt(a, b) : gt(a, b), a, b);
  };
}

Expr areListsEqual(const Value::List& a, const Value::List& b) {
  Expr result = boolConstant(a.size() == b.size());
  for (size_t position = 0; position < a.size() && !result.is(0); ++position) {
    result = result & eq(a[position].as<Expr>(), b[position].as<Expr>());
  }
  return result;
}

Expr areEqual(Call& call) {
  const Value& a = call.get("a");
  const Value& b = call.get("b");
  if (a.is<Value::List>()) {
    return areListsEqual(a.as<Value::List>(), b.as<Value::List>());
  }
  if (a.is<Device>()) {
    return boolConstant(a.as<Device>() == b.as<Device>());
  }
  if (a.is<std::string>()) {
    return boolConstant(a.as<std::string>() == b.as<std::string>());
  }
  if (a.as<Expr>().dtype() == b.as<Expr>().dtype()) {
    return eq(a.as<Expr>(), b.as<Expr>());
  }
  return apply(Op::Eq, operandsOf(call, 2));
}

}  // namespace

Expr intArithmetic(Assumptions& assume, Op op, Exprs operands) {
  const auto isLarge = [](const Expr& operand) {
    const int64_t value = operand.integer().value_or(0);
    return value >= kLargeConstant || value <= -kLargeConstant;
  };
  if (std::ranges::none_of(operands, isLarge) && staysInRange(assume, op, operands)) {
    return apply(op, std::move(operands));
  }
  for (Expr& operand : operands) {
    operand = cast(DType::Int64, operand);
  }
  return cast(DType::Index, apply(op, std::move(operands)));
}

Operators scalarOperators() {
  Operators operators = {
      {"aten::add", arithmetic(Op::Add)},
      {"aten::sub", arithmetic(Op::Sub)},
      {"aten::mul", arithmetic(Op::Mul)},
      {"aten::neg", arithmetic(Op::Neg)},
      {"prim::abs", arithmetic(Op::Abs)},
      {"aten::div", floatFunction(Op::Div)},
      {"aten::floordiv", floorDivide},
      {"aten::__round_to_zero_floordiv", truncDivide},
      {"aten::__range_length", rangeLength},
      {"aten::__derive_index", rangeItem},
      {"aten::remainder", remainder},
      {"aten::fmod", floatFunction(Op::Rem)},
      {"aten::pow", power},
      {"prim::min", extremum(Op::Min)},
      {"prim::max", extremum(Op::Max)},
      {"aten::floor", roundToInt(Op::Floor)},
      {"aten::ceil", roundToInt(Op::Ceil)},
      {"aten::round", floatFunction(Op::Round)},
      {"aten::sqrt", floatFunction(Op::Sqrt)},
      {"aten::exp", floatFunction(Op::Exp)},
      {"aten::log", floatFunction(Op::Log)},
      {"aten::sin", floatFunction(Op::Sin)},
      {"aten::cos", floatFunction(Op::Cos)},
      {"aten::tanh", floatFunction(Op::Tanh)},
      {"aten::eq", areEqual},
      {"aten::ne", [](Call& call) { return ~areEqual(call); }},
      {"aten::lt", comparison(lt<Expr, Expr>)},
      {"aten::le", comparison(le<Expr, Expr>)},
      {"aten::gt", comparison(gt<Expr, Expr>)},
      {"aten::ge", comparison(ge<Expr, Expr>)},
      {"aten::__not__", [](Call& call) { return ~call.scalar("self"); }},
      {"aten::__and__", bitwise(Op::And)},
      {"aten::__or__", bitwise(Op::Or)},
      {"aten::__xor__", bitwise(Op::Xor)},
      {"aten::__lshift__", bitwise(Op::ShiftLeft)},
      {"aten::__rshift__", bitwise(Op::ShiftRight)},
      {"aten::Int", conversion(DType::Index)},
      {"aten::Float", conversion(DType::Float64)},
      {"aten::Bool", conversion(DType::Bool)},
  };
  for (Operator& entry : operators) {
    entry.kind = OperatorKind::Scalar;
  }
  return operators;
}

}  // namespace fusewire
