#pragma once

// What matrix products, convolutions and attention ask of their operands.

#include <optional>

#include "tensorexpr/lowering/call.h"

namespace fusewire {

/// The two factors and the bias, which are floats of one dtype on one device.
struct MatmulOperands {
  Tensor source;
  Tensor weights;
  std::optional<Tensor> bias;

  /// In the order of a `Contraction`'s.
  std::vector<Tensor> all() const;
};

/// The tensor argument `name`, in the dtype that autocast gives to an operand of a product.
Tensor autocastOperand(Call& call, std::string_view name);

/// Refuses tensors that are not as `MatmulOperands` must be.
void checkTypes(const MatmulOperands& inputs);

void refuseEmpty(Assumptions& assume, const MatmulOperands& inputs);

/// The arguments with these names, and "bias" if there is one, after autocast and checked.
MatmulOperands matmulOperandsOf(Call& call, std::string_view source, std::string_view weights);

}  // namespace fusewire
