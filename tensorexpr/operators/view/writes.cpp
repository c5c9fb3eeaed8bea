// Operators that replace a tensor's elements, all or some.

#include <algorithm>

#include "tensorexpr/ir/builders.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/common/overwrite.h"
#include "tensorexpr/operators/common/promotion.h"
#include "tensorexpr/operators/common/tensor_options.h"
#include "tensorexpr/operators/families.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/view/views.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {
namespace {

Tensor likeSelf(Call& call, const Formula& element) {
  const Tensor self = call.tensor("self");
  return call.lowering().compute(typeLike(call.assume(), self, self.dtype()), element);
}

/// Some functional forms copy the whole storage, gaps and all, and keep the offset.
void refuseGaps(Call& call, const Tensor& self) {
  refuseUnless(call.isInPlace() || (isNonOverlappingAndDense(call.assume(), self.layout()) &&
                                    call.assume().holds(eq(self.offset(), 0))),
               "the result would not be dense");
}

/// `source`, broadcast to `target` as `copy_` does it.
Tensor copySource(Call& call, const Tensor& source, const Tensor& target) {
  refuseUnless(source.device() == target.device() || source.hostValue().defined(),
               "it copies between devices");
  return expanded(call.assume(), source, target.sizes());
}

Value copy(Call& call) {
  call.ignore("non_blocking");
  const Tensor self = call.tensor("self");
  refuseGaps(call, self);
  const Tensor source = copySource(call, call.tensor("src"), self);
  return likeSelf(call, [&](const Exprs& indices) { return source.at(indices); });
}

Value fill(Call& call) {
  const Tensor self = call.tensor("self");
  if (call.get("value").is<Expr>()) {
    const Expr element = checkedCast(call.assume(), self.dtype(), call.scalar("value"));
    return likeSelf(call, [&](const Exprs&) { return element; });
  }
  const Tensor value = call.tensor("value");
  refuseUnless(value.rank() == 0, "the value has dimensions");
  refuseUnless(value.device() == self.device() || value.dtype() == self.dtype(),
               "eager checks the value's range");
  const Tensor source = copySource(call, value, self);
  return likeSelf(call, [&](const Exprs& indices) { return source.at(indices); });
}

Value zero(Call& call) {
  return likeSelf(call, [](const Exprs&) { return boolConstant(false); });
}

/// `select_scatter` and its kin: a copy of `self`, with `src` written to the view that the other
/// arguments describe.
Lower scatterThrough(std::string_view viewName) {
  return [viewName](Call& call) {
    Lowering& lowering = call.lowering();
    const Tensor self = call.tensor("self");
    const Tensor source = call.tensor("src");
    refuseGaps(call, self);
    const Tensor result = copyOf(lowering, self, MemoryFormat::Preserve);

    std::vector<Argument> arguments = {{"self", result}};
    for (const Argument& argument : call.arguments()) {
      if (!argument.value.is<Tensor>()) {
        call.ignore(argument.name);
        arguments.push_back(argument);
      }
    }
    const std::optional<OperatorForm> view = findOperator(viewName, /*involvesTensors=*/true);
    const auto part = lowerCall(view.value(), lowering, std::move(arguments)).as<Tensor>();
    refuseUnless(sizesMatch(call.assume(), source.sizes(), part.sizes()), "the sizes do not match");
    overwrite(lowering, part, copySource(call, source, part));
    return result;
  };
}

}  // namespace

Operators writeOperators() {
  return {
      {"aten::copy", copy},
      {"aten::fill", fill},
      {"aten::zero", zero},
      {"aten::select_scatter", scatterThrough("aten::select")},
      {"aten::slice_scatter", scatterThrough("aten::slice")},
      {"aten::diagonal_scatter", scatterThrough("aten::diagonal")},
      {"aten::as_strided_scatter", scatterThrough("aten::as_strided")},
  };
}

}  // namespace fusewire
