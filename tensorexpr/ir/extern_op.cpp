#include "tensorexpr/ir/extern_op.h"

#include <array>

namespace fusewire {

std::string nameOf(const Routine& routine) {
  if (routine.draw) {
    constexpr std::array kDrawNames = {"uniform", "normal",       "integers", "bernoulli",
                                       "seed",    "dropout_mask", "rrelu"};
    return std::string("aten_") + kDrawNames.at(static_cast<size_t>(*routine.draw));
  }
  constexpr std::array kPostOpNames = {"+add", "+multiply", "+hardswish", "+relu"};
  std::string name = routine.library == Library::OneDnn ? "onednn_" : "aten_";
  name += routine.sliding ? "convolution" : "matmul";
  if (routine.sliding) {
    constexpr std::array kPassNames = {"", "_source_gradient", "_weights_gradient"};
    name += kPassNames.at(static_cast<size_t>(routine.sliding->pass));
  }
  if (routine.hasBias) {
    name += "+bias";
  }
  for (const PostOp op : routine.postOps) {
    name += kPostOpNames.at(static_cast<size_t>(op));
  }
  return name;
}

}  // namespace fusewire
