#pragma once

// What plans ask of torch's default random generators.

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <span>
#include <utility>
#include <vector>

#include "tensorexpr/ir/stage.h"

namespace fusewire {

/// Fills `result` and returns it. A draw that allocates its result takes only the sizes and strides
/// of `result`. `operand` is undefined if there is none.
at::Tensor runRngCall(RngCall call, const Scalar* scalars, const at::Tensor& operand,
                      const at::Tensor& result);

/// The states that the generators of some devices had when this was made.
class SavedGenerators {
 public:
  explicit SavedGenerators(std::span<const Device> devices);

  void restore();

 private:
  std::vector<std::pair<at::Generator, at::Tensor>> states_;
};

}  // namespace fusewire
