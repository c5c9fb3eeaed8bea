// The gradients of activation functions.

#include <numbers>

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/ir/memory_format.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/elementwise.h"
#include "tensorexpr/operators/gradients/families.h"
#include "tensorexpr/operators/indexing/scattering.h"
#include "tensorexpr/operators/view/slices.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// The tensors of these names. The first has the first say in the result's strides.
Elementwise operandsOf(Call& call, std::string_view first, std::string_view second,
                       Promotion promotion = Promotion::FloatOnly) {
  std::vector operands = {call.tensor(first), call.tensor(second)};
  refuseUnless(operands[0].device() == operands[1].device(), "the operands differ in device");
  return {call.lowering(), promotion, std::move(operands)};
}

/// For a formula of the result's gradient and the input.
Lower ofInput(ElementFormula formula) {
  return [formula = std::move(formula)](Call& call) {
    return operandsOf(call, "grad_output", "self").compute(formula);
  };
}

Value thresholdGradient(Call& call) {
  const Elementwise op = operandsOf(call, "self", "grad_output", Promotion::NotBool);
  const Expr limit = op.parameter(call.scalar("threshold"), Rounded::OnCuda);
  return op.compute(
      [&](const Expr& x, const Expr& gradient) { return select(le(x, limit), 0, gradient); });
}

Value sigmoidGradient(Call& call) {
  const Elementwise op = operandsOf(call, "grad_output", "output");
  const DType stepType = op.isCpu() && op.dtype() == DType::BFloat16 ? op.mathType() : op.dtype();
  return op.compute([&](const Expr& gradient, const Expr& y) {
    return roundedTo(stepType, gradient * roundedTo(stepType, 1 - y)) * y;
  });
}

Value tanhGradient(Call& call) {
  const Elementwise op = operandsOf(call, "grad_output", "output");
  return op.compute([&](const Expr& gradient, const Expr& y) {
    if (!op.isCpu() && isReducedFloat(op.dtype())) {
      return gradient * roundedTo(op.dtype(), 1 - roundedTo(op.dtype(), y * y));
    }
    return gradient * multiplyAdd(-y, y, constant(y.dtype(), 1));
  });
}

/// GELU is x times the normal distribution function, whose derivative is the density.
Expr exactGeluGradient(const Expr& gradient, const Expr& x) {
  constexpr double kHalfRootTwo = std::numbers::sqrt2 / 2;
  const Expr distribution = 0.5 * (1 + apply(Op::Erf, {x * kHalfRootTwo}));
  const Expr density = apply(Op::Exp, {x * x * -0.5}) * (kHalfRootTwo * std::numbers::inv_sqrtpi);
  return gradient * multiplyAdd(x, density, distribution);
}

Expr tanhGeluGradient(const Expr& gradient, const Expr& x) {
  // From Hendrycks and Gimpel, "Gaussian Error Linear Units".
  constexpr double kLinear = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715;
  const Expr one = constant(x.dtype(), 1);
  const Expr square = x * x;
  const Expr cubic = constant(x.dtype(), kCubic);
  const Expr tanh = apply(Op::Tanh, {x * kLinear * multiplyAdd(square, cubic, one)});
  const Expr innerSlope = kLinear * multiplyAdd(square, cubic * 3, one);
  const Expr outerSlope = x * 0.5 * multiplyAdd(-tanh, tanh, one);
  return gradient * multiplyAdd(outerSlope, innerSlope, 0.5 * (1 + tanh));
}

Value geluGradient(Call& call) {
  const std::string& approximate = call.text("approximate");
  refuseUnless(approximate == "none" || approximate == "tanh", "the approximation is unknown");
  return ofInput(approximate == "none" ? exactGeluGradient : tanhGeluGradient)(call);
}

Expr siluGradient(const Expr& gradient, const Expr& x) {
  const Expr gate = sigmoid(x);
  return gradient * gate * multiplyAdd(x, 1 - gate, constant(x.dtype(), 1));
}

Value hardtanhGradient(Call& call) {
  const Elementwise op = operandsOf(call, "grad_output", "self");
  const Expr low = op.parameter(call.scalar("min_val"));
  const Expr high = op.parameter(call.scalar("max_val"));
  return op.compute([&](const Expr& gradient, const Expr& x) {
    // The two differ in what a NaN lets through.
    return op.isCpu() ? select(gt(x, low) & lt(x, high), gradient, 0)
                      : select(le(x, low) | ge(x, high), 0, gradient);
  });
}

Expr hardsigmoidGradient(const Expr& gradient, const Expr& x) {
  return select(lt(absolute(x), 3), gradient * (1.0 / 6), 0);
}

Value hardswishGradient(Call& call) {
  const Elementwise op = operandsOf(call, "grad_output", "self");
  return op.compute([&](const Expr& gradient, const Expr& x) {
    const Expr isAbove = op.isCpu() ? ge(x, 3) : ~lt(x, 3);  // Only a GPU counts NaN in.
    return select(le(x, -3), 0, select(isAbove, gradient, gradient * (x / 3 + 0.5)));
  });
}

/// With a negative factor, the sign of a result does not tell that of the input.
void refuseAmbiguousResult(Call& call, bool isResult, const Expr& factor) {
  refuseUnless(!isResult || call.assume().holds(ge(cast(DType::Float64, factor), 0)),
               "the result does not tell the input's sign");
}

Value leakyReluGradient(Call& call) {
  const Elementwise op = operandsOf(call, "self", "grad_output");
  refuseAmbiguousResult(call, call.flag("self_is_result"), call.scalar("negative_slope"));
  const Expr slope = op.parameter(call.scalar("negative_slope"));
  return op.compute([&](const Expr& x, const Expr& gradient) {
    return select(gt(x, 0), gradient, gradient * slope);
  });
}

Value eluGradient(Call& call) {
  const Elementwise op = operandsOf(call, "grad_output", "self_or_result");
  const bool isResult = call.flag("is_result");
  refuseAmbiguousResult(call, isResult, call.scalar("alpha"));
  const Expr above = op.parameter(call.scalar("scale"));
  const Expr below = op.parameter(call.scalar("alpha")) * above;
  const Expr inner = op.parameter(call.scalar("input_scale"));
  return op.compute([&](const Expr& gradient, const Expr& x) {
    const Expr scaled = times(gradient, inner);
    const Expr ifBelow =
        isResult ? scaled * (x + below) : times(scaled, below) * apply(Op::Exp, {times(x, inner)});
    const Expr isBelow = op.isCpu() ? ~gt(x, 0) : le(x, 0);  // Only the CPU counts NaN in.
    return select(isBelow, ifBelow, times(gradient, above));
  });
}

Value softplusGradient(Call& call) {
  const Elementwise op = operandsOf(call, "grad_output", "self");
  const Expr beta = op.parameter(call.scalar("beta"));
  const Expr threshold = op.parameter(call.scalar("threshold"));
  return op.compute([&](const Expr& gradient, const Expr& x) {
    const Expr scaled = times(x, beta);
    const Expr exponential = apply(Op::Exp, {scaled});
    return select(gt(scaled, threshold), gradient, gradient * exponential / (exponential + 1));
  });
}

Expr mishGradient(const Expr& gradient, const Expr& x) {
  const Expr gate = apply(Op::Tanh, {apply(Op::Log1p, {apply(Op::Exp, {x})})});
  return gradient * (gate + x * sigmoid(x) * (1 - gate * gate));
}

/// On the CPU the forward pass has saved `exp(-|x|)`.
Value logSigmoidGradient(Call& call) {
  const Tensor gradient = call.tensor("grad_output");
  const Tensor self = sourceArgument(call, "self", gradient);
  const bool isSaved = gradient.device().isCpu();
  call.ignore("buffer");
  const Elementwise op(call.lowering(), Promotion::FloatOnly,
                       {gradient, self, isSaved ? sourceArgument(call, "buffer", self) : self});
  refuseUnless(sizesMatch(call.assume(), op.sizes(), gradient.sizes()),
               "the gradient is broadcast");
  return op.computeLikeFirst([&](const Expr& outer, const Expr& x, const Expr& saved) {
    const Expr exponential = isSaved ? saved : apply(Op::Exp, {-absolute(x)});
    const Expr tail = exponential / (1 + exponential);
    return select(lt(x, 0), 1 - tail, tail) * outer;
  });
}

/// Of the input, and of each element's slope.
Value preluGradients(Call& call) {
  const Tensor self = call.tensor("self");
  const Elementwise op(
      call.lowering(), Promotion::FloatOnly,
      {self, sourceArgument(call, "weight", self), sourceArgument(call, "grad_output", self)});
  return Value::List{op.compute([](const Expr& x, const Expr& slope, const Expr& gradient) {
                       return select(gt(x, 0), gradient, slope * gradient);
                     }),
                     op.compute([](const Expr& x, const Expr& /*slope*/, const Expr& gradient) {
                       return select(gt(x, 0), 0, x * gradient);
                     })};
}

Value gluGradient(Call& call) {
  Assumptions& assume = call.assume();
  const Tensor self = call.tensor("self");
  const Tensor gradient = sourceArgument(call, "grad_output", self);
  const int64_t dim = existingDim(call, self);
  refuseUnless(!isReducedFloat(self.dtype()), "eager's kernels round it at different steps");
  refuseUnless(assume.holds(eq(floorMod(self.sizes()[dim], 2), 0)),
               "the dimension cannot be halved");
  const Expr half = floorDiv(self.sizes()[dim], 2);
  const Tensor values = narrowed(self, dim, indexConstant(0), half);
  refuseUnless(sizesMatch(assume, gradient.sizes(), values.sizes()),
               "the gradient has the wrong sizes");
  const Elementwise op(call.lowering(), Promotion::FloatOnly,
                       {gradient, values, narrowed(self, dim, half, half)});
  const std::vector halves = {op.compute([](const Expr& outer, const Expr& /*x*/,
                                            const Expr& gate) { return sigmoid(gate) * outer; }),
                              op.compute([](const Expr& outer, const Expr& x, const Expr& gate) {
                                return (1 - sigmoid(gate)) * sigmoid(gate) * x * outer;
                              })};
  return call.lowering().join(
      {self.dtype(), self.device(), self.sizes(), stridesFor(assume, self.sizes())}, dim, halves);
}

Value logitGradient(Call& call) {
  const Elementwise op = operandsOf(call, "grad_output", "self");
  refuseUnless(!isReducedFloat(op.dtype()), "eager's kernels round it at different steps");
  const bool isClamped = call.has("eps") && call.assume().holds(ge(call.scalar("eps"), 0));
  const Expr low = op.parameter(isClamped ? call.scalar("eps") : floatNumber(0));
  const Expr outside =
      constant(op.mathType(), isClamped ? 0 : std::numeric_limits<double>::quiet_NaN());
  return op.compute([&](const Expr& gradient, const Expr& x) {
    const Expr inside = gradient / (x * (1 - x));
    // The two differ in what a NaN gives.
    return op.isCpu() ? select(ge(x, low) & le(x, 1 - low), inside, outside)
                      : select(lt(x, low) | gt(x, 1 - low), outside, inside);
  });
}

}  // namespace

Operators activationGradientOperators() {
  return {
      {"aten::threshold_backward", thresholdGradient},
      {"aten::sigmoid_backward", sigmoidGradient},
      {"aten::tanh_backward", tanhGradient},
      {"aten::gelu_backward", geluGradient},
      {"aten::silu_backward", ofInput(siluGradient)},
      {"aten::hardtanh_backward", hardtanhGradient},
      {"aten::hardsigmoid_backward", ofInput(hardsigmoidGradient)},
      {"aten::hardswish_backward", hardswishGradient},
      {"aten::leaky_relu_backward", leakyReluGradient},
      {"aten::elu_backward", eluGradient},
      {"aten::softplus_backward", softplusGradient},
      {"aten::mish_backward", ofInput(mishGradient)},
      {"aten::log_sigmoid_backward", logSigmoidGradient},
      {"aten::_prelu_kernel_backward", preluGradients},
      {"aten::glu_backward", gluGradient},
      {"aten::logit_backward", logitGradient},
  };
}

}  // namespace fusewire
