// Activation functions.

#include <numbers>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/autocast.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/view/slices.h"
#include "tensorexpr/operators/view/views.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

using enum Promotion;

Expr leaky(const Expr& x, const Expr& slope) {
  return select(gt(x, 0), x, x * slope);
}

Value leakyRelu(Call& call) {
  const Elementwise op(call, FloatOnly, 1);
  const Expr slope = op.parameter(call.scalar("negative_slope"));
  return op.compute([&](const Expr& x) { return leaky(x, slope); });
}

/// A view of `weight` that broadcasts along the channels of `input`.
Tensor slopesFor(Assumptions& assume, const Tensor& input, const Tensor& weight) {
  refuseUnless(weight.rank() <= 1, "the weight has several dimensions");
  if (assume.holds(eq(weight.numel(), 1))) {
    return permuted(weight, {});
  }
  refuseUnless(input.rank() >= 2 && assume.match(input.sizes()[1], weight.sizes()[0]),
               "there is not one weight for each channel");
  Tensor slopes = weight;
  while (slopes.rank() < input.rank() - 1) {
    slopes = unsqueezed(slopes, 1);
  }
  return slopes;
}

Value prelu(Call& call) {
  const Tensor self = call.tensor("self");
  const Tensor weight = call.tensor("weight");
  const GlobalState& globalState = call.lowering().globalState();
  refuseUnless(!globalState.autocasts(self.device()), "autocast changes its dtype");
  refuseUnless(weight.dtype() == self.dtype() && weight.device() == self.device(),
               "the weight differs in dtype or device");
  return Elementwise(call.lowering(), FloatOnly, {self, slopesFor(call.assume(), self, weight)})
      .computeLikeFirst(leaky);
}

/// What `prelu` calls, once it has given the weight the input's rank.
Value preluKernel(Call& call) {
  const Elementwise op(call, FloatOnly, 2);
  const Tensor& self = op.operand(0);
  refuseUnless(op.operand(1).dtype() == self.dtype() && op.operand(1).device() == self.device(),
               "the weight differs in dtype or device");
  refuseUnless(sizesMatch(call.assume(), op.sizes(), self.sizes()), "the input is broadcast");
  return op.computeLikeFirst(leaky);
}

Tensor exponentialLinear(Call& call, const Expr& alpha, const Expr& scale, const Expr& inputScale) {
  const Elementwise op(call, FloatOnly, 1);
  const Expr above = op.parameter(scale);
  const Expr below = op.parameter(alpha) * above;
  const Expr inner = op.parameter(inputScale);
  return op.compute([&](const Expr& x) {
    const Expr isBelow = op.isCpu() ? lt(x, 0) : le(x, 0);  // That decides the sign of 0.
    return select(isBelow, times(apply(Op::Expm1, {times(x, inner)}), below), times(x, above));
  });
}

Value elu(Call& call) {
  return exponentialLinear(call, call.scalar("alpha"), call.scalar("scale"),
                           call.scalar("input_scale"));
}

Value celu(Call& call) {
  const Expr alpha = cast(DType::Float64, call.scalar("alpha"));
  refuseUnless(call.assume().holds(ne(alpha, 0)), "alpha is 0");
  return exponentialLinear(call, alpha, floatNumber(1), 1 / alpha);
}

Value selu(Call& call) {
  // From Klambauer et al., "Self-Normalizing Neural Networks".
  constexpr double kAlpha = 1.6732632423543772;
  constexpr double kScale = 1.0507009873554805;
  return exponentialLinear(call, floatNumber(kAlpha), floatNumber(kScale), floatNumber(1));
}

Expr exactGelu(const Expr& x) {
  return x * 0.5 * (1 + apply(Op::Erf, {x * (std::numbers::sqrt2 / 2)}));
}

Expr tanhGelu(const Expr& x) {
  // From Hendrycks and Gimpel, "Gaussian Error Linear Units".
  constexpr double kLinear = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = kLinear * 0.044715;
  const Expr slope = multiplyAdd(x * x, constant(x.dtype(), kCubic), constant(x.dtype(), kLinear));
  return x * 0.5 * (1 + apply(Op::Tanh, {x * slope}));
}

Value gelu(Call& call) {
  const std::string& approximate = call.text("approximate");
  refuseUnless(approximate == "none" || approximate == "tanh", "the approximation is unknown");
  return Elementwise(call, FloatOnly, 1).compute(approximate == "none" ? exactGelu : tanhGelu);
}

Expr silu(const Expr& x) {
  return x / (1 + apply(Op::Exp, {-x}));
}

/// With e = exp(x), tanh(log(1 + e)) is n / (n + 2) for n = e * (e + 2).
Expr mish(const Expr& x) {
  constexpr double kSaturated = 20;  // The ratio is 1 even in float64, and n still fits float32.
  const Expr e = apply(Op::Exp, {atMost(x, constant(x.dtype(), kSaturated))});
  const Expr n = e * (e + 2);
  return x * (n / (n + 2));
}

Value logSigmoid(Call& call) {
  const Elementwise op(call, FloatOnly, 1);
  const auto formula = [](const Expr& x) {
    return atMost(x, constant(x.dtype(), 0)) - apply(Op::Log1p, {apply(Op::Exp, {-absolute(x)})});
  };
  return op.isCpu() ? op.compute(stridesFor(call.assume(), op.sizes()), formula)
                    : op.computeLikeFirst(formula);
}

/// The result, and what the gradient needs. On a GPU that is nothing.
Value logSigmoidAndBuffer(Call& call) {
  const Value result = logSigmoid(call);
  const Elementwise op(call, FloatOnly, 1);
  const auto exponential = [](const Expr& x) { return apply(Op::Exp, {-absolute(x)}); };
  if (op.isCpu()) {
    return Value::List{result, op.compute(stridesFor(call.assume(), op.sizes()), exponential)};
  }
  const TensorType empty{
      op.dtype(), op.operand(0).device(), {indexConstant(0)}, {indexConstant(1)}};
  return Value::List{result, call.lowering().compute(empty, {})};
}

Value softplus(Call& call) {
  const Elementwise op(call, FloatOnly, 1);
  const Expr beta = op.parameter(call.scalar("beta"));
  const Expr threshold = op.parameter(call.scalar("threshold"));
  return op.compute([&](const Expr& x) {
    const Expr scaled = times(x, beta);
    const Expr smooth = over(apply(Op::Log1p, {apply(Op::Exp, {scaled})}), beta);
    return select(gt(scaled, threshold), x, smooth);
  });
}

Value threshold(Call& call) {
  const Elementwise op(call, NotBool, 1);
  const Expr limit = op.parameter(call.scalar("threshold"), Rounded::OnCuda);
  const Expr value = op.parameter(call.scalar("value"), Rounded::Everywhere);
  return op.compute([&](const Expr& x) { return select(le(x, limit), value, x); });
}

Value hardshrink(Call& call) {
  const Elementwise op(call, FloatOnly, 1);
  const Expr lambda = op.parameter(call.scalar("lambd"), Rounded::Everywhere);
  return op.compute([&](const Expr& x) { return select(le(absolute(x), lambda), 0, x); });
}

Value softshrink(Call& call) {
  const Elementwise op(call, FloatOnly, 1);
  const Expr given = cast(DType::Float64, call.scalar("lambd"));
  refuseUnless(call.assume().holds(ge(given, 0) & le(given, largestFinite(op.dtype()))),
               "lambda is out of range");
  const Expr lambda = op.parameter(given, Rounded::Everywhere);
  refuseUnless(!op.isCpu() || !isReducedFloat(op.dtype()) ||
                   call.assume().holds(eq(lambda, op.parameter(given))),
               "whether lambda is rounded depends on the version of PyTorch");
  return op.compute([&](const Expr& x) {
    return select(le(absolute(x), lambda), 0, x - apply(Op::CopySign, {lambda, x}));
  });
}

Value glu(Call& call) {
  const Tensor self = call.tensor("self");
  const int64_t dim = call.dim("dim", self.rank());
  refuseUnless(self.rank() > 0 && call.assume().holds(eq(floorMod(self.sizes()[dim], 2), 0)),
               "the dimension cannot be halved");
  const Expr half = floorDiv(self.sizes()[dim], 2);
  return Elementwise(call.lowering(), FloatOnly,
                     {narrowed(self, dim, indexConstant(0), half), narrowed(self, dim, half, half)})
      .compute([](const Expr& x, const Expr& gate) { return x * sigmoid(gate); });
}

}  // namespace

Operators activationOperators() {
  return {
      {"aten::relu", elementwise(NotBool, relu)},
      {"aten::leaky_relu", leakyRelu},
      {"aten::prelu", prelu},
      {"aten::_prelu_kernel", preluKernel},
      {"aten::elu", elu},
      {"aten::celu", celu},
      {"aten::selu", selu},
      {"aten::gelu", gelu},
      {"aten::silu", elementwise(FloatOnly, silu)},
      {"aten::mish", elementwise(FloatOnly, mish)},
      {"aten::sigmoid", elementwise(ToFloat, sigmoid)},
      {"aten::log_sigmoid", logSigmoid},
      {"aten::log_sigmoid_forward", logSigmoidAndBuffer},
      {"aten::softplus", widenedByCudaAutocast(softplus)},
      {"aten::threshold", threshold},
      {"aten::hardsigmoid", elementwise(FloatOnly, hardsigmoid)},
      {"aten::hardswish", elementwise(FloatOnly, hardswish)},
      {"aten::hardshrink", hardshrink},
      {"aten::softshrink", softshrink},
      {"aten::glu", glu},
  };
}

}  // namespace fusewire
