#include "tensorexpr/operators/nn/standardisation.h"

#include "tensorexpr/ir/formulas.h"
#include "tensorexpr/operators/common/broadcast.h"
#include "tensorexpr/operators/pointwise/copies.h"
#include "tensorexpr/operators/reduction/moments.h"
#include "tensorexpr/support/errors.h"

namespace fusewire {

std::optional<Tensor> parameterOf(Call& call, std::string_view name, const Tensor& input,
                                  const Exprs& sizes) {
  if (!call.has(name)) {
    return std::nullopt;
  }
  Tensor result = call.tensor(name);
  refuseUnless(result.device() == input.device(), "a parameter is on another device");
  refuseUnless(sizesMatch(call.assume(), result.sizes(), sizes), "a parameter has the wrong sizes");
  return result;
}

Affine::Affine(Call& call, const Tensor& input, const Exprs& sizes, Mixing mixing)
    : weight_(parameterOf(call, "weight", input, sizes)),
      bias_(parameterOf(call, "bias", input, sizes)),
      dtype_(weight_.value_or(bias_.value_or(input)).dtype()) {
  refuseUnless(isFloat(input.dtype()), "it takes only floats");
  refuseUnless(!bias_ || bias_->dtype() == dtype_, "the parameters differ in dtype");
  const bool mayMix = mixing == Mixing::Everywhere || input.device().isCpu();
  refuseUnless(dtype_ == input.dtype() || (mayMix && dtype_ == arithmeticType(input.dtype())),
               "the parameters do not suit the input's dtype");
}

Expr Affine::apply(const Expr& x, const Exprs& indices) const {
  const auto read = [&](const std::optional<Tensor>& values, int otherwise) {
    return values ? cast(x.dtype(), values->at(indices)) : constant(x.dtype(), otherwise);
  };
  return multiplyAdd(x, read(weight_, 1), read(bias_, 0));
}

Expr Statistics::standardise(const Expr& x, const Exprs& row) const {
  return (x - mean.at(row)) * inverseDeviation.at(row);
}

Value::List Statistics::after(Lowering& lowering, const Tensor& output, DType dtype) const {
  return {output, converted(lowering, mean, dtype), converted(lowering, inverseDeviation, dtype)};
}

Statistics statisticsOf(const Rows& rows, DType dtype, const Formula& value, const Expr& eps) {
  const DType mathType = arithmeticType(dtype);
  const Moments moments = momentsOf(rows, mathType, value);
  const Tensor inverseDeviation = rows.compute(mathType, [&](const Exprs& row) {
    const Expr variance = over(moments.squaredDeviations.at(row), cast(mathType, rows.length()));
    return 1 / apply(Op::Sqrt, {variance + cast(mathType, eps)});
  });
  return {moments.mean, inverseDeviation, moments.squaredDeviations};
}

}  // namespace fusewire
