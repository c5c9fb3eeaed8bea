// Operators that make a tensor out of sizes and numbers.

#include <limits>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/operators/common/tensor_options.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/pointwise/literals.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

DType defaultFloat(const Call& call) {
  return call.lowering().globalState().defaultFloat;
}

Tensor filled(Call& call, const TensorType& type, const Expr& number) {
  const Expr element = checkedCast(call.assume(), type.dtype, number);
  return call.lowering().compute(type, [&](const Exprs&) { return element; });
}

/// Eager leaves any values there, except that its deterministic mode gives NaN or the largest one.
Tensor uninitialised(Call& call, const TensorType& type) {
  Expr element = constant(type.dtype, 0);
  if (call.lowering().globalState().isDeterministic) {
    element = isFloat(type.dtype) ? constant(type.dtype, std::numeric_limits<double>::quiet_NaN())
                                  : Reduction{Reducer::Min, {element}}.identity();
  }
  return call.lowering().compute(type, [&](const Exprs&) { return element; });
}

/// What `zeros`, `new_zeros` and `zeros_like` make, and their kin, told apart by their arguments.
TensorType typeToFill(Call& call, DType withoutExample) {
  Assumptions& assume = call.assume();
  if (!call.has("self")) {
    return withSizes(assume, requestedType(call, withoutExample), call.sizes("size"),
                     requestedFormat(call, MemoryFormat::Contiguous));
  }
  const Tensor example = call.tensor("self");
  TensorType type = requestedType(call, example.dtype(), example.device());
  if (call.has("size")) {
    return withSizes(assume, type, call.sizes("size"));
  }
  type.sizes = example.sizes();
  type.strides =
      stridesLike(assume, example.layout(), requestedFormat(call, MemoryFormat::Preserve));
  return type;
}

Value empty(Call& call) {
  return uninitialised(call, typeToFill(call, defaultFloat(call)));
}

Value zeros(Call& call) {
  return filled(call, typeToFill(call, defaultFloat(call)), indexConstant(0));
}

Value ones(Call& call) {
  return filled(call, typeToFill(call, defaultFloat(call)), indexConstant(1));
}

Value full(Call& call) {
  const Expr number = call.scalar("fill_value");
  const DType inferred = isFloat(number.dtype()) ? defaultFloat(call) : wrappedType(number);
  return filled(call, typeToFill(call, inferred), number);
}

Value emptyStrided(Call& call) {
  TensorType type =
      withSizes(call.assume(), requestedType(call, defaultFloat(call)), call.sizes("size"));
  type.strides = call.sizes("stride");
  refuseUnless(type.strides.size() == type.sizes.size(), "sizes and strides do not pair up");
  for (const Expr& stride : type.strides) {
    refuseUnless(call.assume().holds(ge(stride, 0)), "a stride is negative");
  }
  refuseUnless(isNonOverlappingAndDense(call.assume(), {type.sizes, type.strides}),
               "the strides are not dense");
  return uninitialised(call, type);
}

Value scalarTensor(Call& call) {
  return filled(call, requestedType(call, defaultFloat(call)), call.scalar("s"));
}

Value eye(Call& call) {
  const Exprs sizes = {call.size("n"), call.size(call.has("m") ? "m" : "n")};
  return call.lowering().compute(
      withSizes(call.assume(), requestedType(call, defaultFloat(call)), sizes),
      [](const Exprs& indices) { return eq(indices[0], indices[1]); });
}

}  // namespace

Operators creationOperators() {
  return {
      {"aten::zeros", zeros},
      {"aten::zeros_like", zeros},
      {"aten::new_zeros", zeros},
      {"aten::empty", empty},
      {"aten::empty_like", empty},
      {"aten::new_empty", empty},
      {"aten::empty_strided", emptyStrided},
      {"aten::ones", ones},
      {"aten::ones_like", ones},
      {"aten::new_ones", ones},
      {"aten::full", full},
      {"aten::full_like", full},
      {"aten::new_full", full},
      {"aten::scalar_tensor", scalarTensor},
      {"aten::tensor", tensorOfNumbers},
      {"aten::eye", eye},
  };
}

}  // namespace fusewire
