// Sums, products, and functions of a number's sign and bits.

#include <numbers>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/common/autocast.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/operators/common/torch_version.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using enum Promotion;

/// On a GPU, sums and products take a CPU scalar at full precision.
void keepCpuScalarsPrecise(Elementwise& op) {
  for (const size_t position : {0, 1}) {
    if (!op.isCpu() && op.isScalar(position)) {
      op.keepPrecision(position);
    }
  }
}

/// The first operand plus `alpha` times the second.
Tensor addScaled(Elementwise op, const Expr& alpha) {
  refuseUnless(alpha.dtype() != DType::Bool || op.dtype() == DType::Bool,
               "a bool alpha needs a bool result");
  refuseUnless(!isFloat(alpha.dtype()) || isFloat(op.dtype()),
               "a float alpha needs a float result");
  keepCpuScalarsPrecise(op);
  const Expr scale = op.parameter(alpha, Rounded::OnCpu);
  return op.compute([&](const Expr& a, const Expr& b) { return multiplyAdd(b, scale, a); });
}

Value add(Call& call) {
  return addScaled(Elementwise(call, Any, 2), call.scalar("alpha"));
}

Lower subtraction(std::string_view minuend, std::string_view subtrahend) {
  return [=](Call& call) {
    const Tensor a = asOperand(call.get(minuend));
    const Tensor b = asOperand(call.get(subtrahend));
    const Expr alpha = call.scalar("alpha");
    for (const DType dtype : {a.dtype(), b.dtype(), alpha.dtype()}) {
      refuseUnless(dtype != DType::Bool, "it does not take bool");
    }
    return addScaled(Elementwise(call.lowering(), Any, {a, b}), -alpha);
  };
}

Value mul(Call& call) {
  Elementwise op(call, Any, 2);
  keepCpuScalarsPrecise(op);
  if (isReducedFloat(op.dtype()) && op.isScalar(1)) {
    op.keepPrecision(1);
  }
  return op.compute(times);
}

Lower multiplicationBy(double factor) {
  return [factor](Call& call) {
    return Elementwise(call, ToFloat, 1).computeLikeFirst([&](const Expr& x) {
      return x * factor;
    });
  };
}

Value addcmul(Call& call) {
  const Elementwise op(call, NotBool, 3);
  const Expr value = op.parameter(call.scalar("value"));
  return op.compute([&](const Expr& self, const Expr& a, const Expr& b) {
    if (op.isCpu()) {
      return multiplyAdd(times(value, a), b, self);
    }
    return select(eq(value, 1), multiplyAdd(a, b, self), multiplyAdd(a * b, value, self));
  });
}

Value addcdiv(Call& call) {
  const Elementwise op(call, FloatOnly, 3);
  refuseUnless(isFloat(op.operand(1).dtype()) || isFloat(op.operand(2).dtype()),
               "it does not divide integers");
  const Expr value = op.parameter(call.scalar("value"));
  return op.compute([&](const Expr& self, const Expr& a, const Expr& b) {
    return op.isCpu() ? self + times(value, a) / b : multiplyAdd(a / b, value, self);
  });
}

/// Starts from the nearer end, so that weights of 0 and 1 are exact.
Expr interpolate(const Expr& start, const Expr& end, const Expr& weight, bool isCpu) {
  const Expr nearStart = lt(absolute(weight), 0.5);
  const Expr fromEnd = isCpu ? weight - 1 : -(1 - weight);  // They differ in the sign of 0.
  return multiplyAdd(end - start, select(nearStart, weight, fromEnd),
                     select(nearStart, start, end));
}

Value lerp(Call& call) {
  const DType dtype = call.tensor("self").dtype();
  refuseUnless(call.tensor("end").dtype() == dtype, "the ends differ in dtype");
  if (call.get("weight").is<Expr>()) {
    const Elementwise op(call, FloatOnly, 2);
    const Expr weight = op.parameter(call.scalar("weight"));
    return op.compute(
        [&](const Expr& a, const Expr& b) { return interpolate(a, b, weight, op.isCpu()); });
  }
  const Tensor weight = call.tensor("weight");
  refuseUnless(weight.dtype() == dtype || weight.rank() == 0, "the weight differs in dtype");
  const Elementwise op(call, FloatOnly, 3);
  return op.compute([&](const Expr& a, const Expr& b, const Expr& share) {
    return interpolate(a, b, share, op.isCpu());
  });
}

Expr sign(const Expr& x) {
  if (x.dtype() == DType::Bool) {
    return x;
  }
  return cast(x.dtype(), gt(x, 0)) - cast(x.dtype(), lt(x, 0));
}

Value magnitude(Call& call) {
  const Elementwise op(call, call.tensor("self").device().isCpu() ? NotBool : Any, 1);
  return op.dtype() == DType::Bool ? op.compute(identity) : op.compute(Op::Abs);
}

Value angle(Call& call) {
  const Elementwise op(call, ToFloat, 1);
  refuseUnless(op.isCpu() || !isReducedFloat(op.dtype()), "CUDA has no kernel for this dtype");
  const bool heedsSignOfZero = isTorchAtLeast(2, 16);
  refuseUnless(op.isCpu() || !heedsSignOfZero, "from PyTorch 2.16 on, it is untested on a GPU");
  return op.compute([&](const Expr& x) {
    const Expr sign = heedsSignOfZero ? apply(Op::CopySign, {constant(x.dtype(), 1), x}) : x;
    const Expr ofNumber = select(lt(sign, 0), std::numbers::pi, constant(x.dtype(), 0));
    return select(isNan(x), x, ofNumber);
  });
}

Value heaviside(Call& call) {
  const Elementwise op(call, Any, 2);
  refuseUnless(op.operand(0).dtype() == op.operand(1).dtype(), "the operands differ in dtype");
  return op.compute([](const Expr& x, const Expr& atZero) {
    return select(eq(x, 0), atZero, cast(x.dtype(), gt(x, 0)));
  });
}

/// Steps the bits of a reduced float, whose magnitude they order.
Expr nextReducedFloat(DType dtype, const Expr& from, const Expr& to) {
  const auto bitsOf = [&](const Expr& x) { return bitcast(DType::Int16, cast(dtype, x)); };
  const Expr grows = eq(lt(from, to), gt(from, 0));
  const Expr fromNonzero = select(grows, bitsOf(from) + 1, bitsOf(from) - 1);
  const Expr fromZero = bitsOf(apply(Op::CopySign, {from, to})) + 1;
  const Expr next = cast(from.dtype(), bitcast(dtype, select(eq(from, 0), fromZero, fromNonzero)));
  return select(isNan(from) | isNan(to), from + to, select(eq(from, to), to, next));
}

Value nextafter(Call& call) {
  const Elementwise op(call, FloatOnly, 2);
  if (!isReducedFloat(op.dtype())) {
    return op.compute(Op::NextAfter);
  }
  return op.compute(
      [&](const Expr& from, const Expr& to) { return nextReducedFloat(op.dtype(), from, to); });
}

Value positive(Call& call) {
  const Tensor self = call.tensor("self");
  refuseUnless(self.dtype() != DType::Bool, "it does not take bool");
  return self;
}

/// In place it counts as a write, though it changes nothing.
Value conjugate(Call& call) {
  const Tensor self = call.tensor("self");
  return call.isInPlace() ? copyOf(call.lowering(), self, MemoryFormat::Preserve) : self;
}

}  // namespace

Operators arithmeticOperators() {
  return {
      {"aten::add", add},
      {"aten::sub", subtraction("self", "other")},
      {"aten::rsub", subtraction("other", "self")},
      {"aten::mul", mul},
      {"aten::addcmul", widenedByCudaAutocast(addcmul)},
      {"aten::addcdiv", widenedByCudaAutocast(addcdiv)},
      {"aten::lerp", lerp},
      {"aten::deg2rad", multiplicationBy(std::numbers::pi / 180)},
      {"aten::rad2deg", multiplicationBy(180 / std::numbers::pi)},
      {"aten::neg", elementwise(NotBool, Op::Neg)},
      {"aten::abs", magnitude},
      {"aten::sign", elementwise(Any, sign)},
      {"aten::sgn", elementwise(Any, sign)},
      {"aten::angle", angle},
      {"aten::copysign", elementwise(ToFloat, Op::CopySign)},
      {"aten::heaviside", heaviside},
      {"aten::nextafter", nextafter},
      {"aten::positive", positive},
      {"aten::conj_physical", conjugate},
  };
}

}  // namespace fusewire
