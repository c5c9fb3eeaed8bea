#pragma once

#include "tensorexpr/operators/table.h"

namespace fusewire {

/// Has ATen run `call` of the operator `name` as a step of the plan, which then need not end there.
/// See `OperatorCall`. The result has `type`, or is the pairs of a complex one that has.
///
/// Refuses tensors that are empty or not dense.
Tensor callAsStep(Call& call, std::string_view name, const TensorType& type,
                  bool givesComplex = false);

Operators fourierOperators();
Operators iterativeFunctionOperators();

}  // namespace fusewire
