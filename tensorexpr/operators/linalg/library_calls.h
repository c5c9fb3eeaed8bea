#pragma once

// What matrix products and convolutions share: who computes them, and in which dtype.

#include <optional>

#include "tensorexpr/lowering/call.h"

namespace fusewire {

/// The two factors and the bias, which are floats of one dtype on one device.
struct MatmulOperands {
  Tensor source;
  Tensor weights;
  std::optional<Tensor> bias;
};

/// The tensor argument `name`, in the dtype that autocast gives to an operand of a product.
Tensor autocastOperand(Call& call, std::string_view name);

/// Refuses tensors that are not as `MatmulOperands` must be.
void checkTypes(const MatmulOperands& inputs);

void refuseEmpty(Assumptions& assume, const MatmulOperands& inputs);

/// The arguments with these names, and "bias" if there is one, after autocast and checked.
MatmulOperands matmulOperandsOf(Call& call, std::string_view source, std::string_view weights);

/// Who computes products of tensors such as `source`.
Library libraryFor(const Lowering& lowering, const Tensor& source);

/// The dtype in which `library` takes `source` and gives its result. oneDNN gets float32 unless the
/// processor has instructions for the other.
DType workingType(const Lowering& lowering, Library library, const Tensor& source);

/// `self`, cast to `dtype`, in a fresh tensor with these `strides`.
Tensor laidOut(Lowering& lowering, const Tensor& self, DType dtype, Exprs strides);

}  // namespace fusewire
