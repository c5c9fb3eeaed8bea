// The gradient of a running product.

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/composer.h"
#include "tensorexpr/operators/gradients/families.h"
#include "tensorexpr/operators/indexing/scattering.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

/// Before a line's first zero, an element can be divided out of the products that follow. That zero
/// takes the products with a one in its place, and no later element has any effect.
Value runningProductGradient(Call& call) {
  const Composer aten(call.lowering());
  const Tensor input = call.tensor("input");
  const Tensor gradient = sourceArgument(call, "grad", input);
  const Tensor output = sourceArgument(call, "output", input);
  refuseUnless(isFloat(input.dtype()) && !isReducedFloat(input.dtype()),
               "it takes only float32 and float64");
  refuseUnless(input.rank() > 0 && sizesMatch(call.assume(), gradient.sizes(), input.sizes()) &&
                   sizesMatch(call.assume(), output.sizes(), input.sizes()),
               "the operands have no dimension, or differ in sizes");
  const Expr dim = indexConstant(call.dim("dim", input.rank()));
  refuseUnless(call.assume().holds(gt(input.sizes()[*dim.integer()], 1)), "it has no products");

  const Expr zero = indexConstant(0);
  const Expr one = indexConstant(1);
  const Value::List dims(1, dim);
  const auto scan = [&](std::string_view name, const Tensor& lines) {
    return aten.call(name, {{"self", lines}, {"dim", dim}});
  };
  const auto reversed = [&](const Tensor& lines) {
    return aten.call("flip", {{"self", lines}, {"dims", dims}});
  };
  const auto where = [&](const Tensor& condition, const Value& ifTrue, const Value& ifFalse) {
    return aten.call("where", {{"condition", condition}, {"self", ifTrue}, {"other", ifFalse}});
  };
  const Tensor isZero = aten("eq", input, zero);
  const Tensor zerosSoFar = scan("cumsum", isZero);
  const Tensor isBefore = aten("eq", zerosSoFar, zero);
  const Tensor isFirst = aten("logical_and", isZero, aten("eq", zerosSoFar, one));

  const Tensor early = where(isBefore, aten("mul", gradient, output), zero);
  const Tensor tails = reversed(scan("cumsum", reversed(early)));
  const Tensor withOne = scan("cumprod", where(isFirst, one, input));
  const Tensor late = where(isBefore, zero, aten("mul", gradient, withOne));
  const Tensor ofFirst =
      aten.call("sum", {{"self", late}, {"dim", dims}, {"keepdim", boolConstant(true)}});
  return where(isBefore, aten("div", tails, input), where(isFirst, ofFirst, zero));
}

}  // namespace

Operators scanGradientOperators() {
  return {{"aten::cumprod_backward", runningProductGradient}};
}

}  // namespace fusewire
