#include "tensorexpr/ir/extern_op.h"

#include <array>

namespace fusewire {

std::string nameOf(const ExternOp& externOp) {
  if (externOp.rng) {
    constexpr std::array kRngCallNames = {"uniform", "normal",       "integers", "bernoulli",
                                          "seed",    "dropout_mask", "rrelu"};
    return std::string("aten_") + kRngCallNames.at(static_cast<size_t>(*externOp.rng));
  }
  constexpr std::array kPostOpNames = {"+add", "+multiply", "+hardswish", "+relu"};
  std::string name = externOp.library == Library::OneDnn ? "onednn_" : "aten_";
  name += externOp.conv ? "convolution" : "matmul";
  if (externOp.conv) {
    constexpr std::array kPassNames = {"", "_source_gradient", "_weights_gradient"};
    name += kPassNames.at(static_cast<size_t>(externOp.conv->pass));
  }
  if (externOp.hasBias) {
    name += "+bias";
  }
  for (const PostOp op : externOp.postOps) {
    name += kPostOpNames.at(static_cast<size_t>(op));
  }
  return name;
}

}  // namespace fusewire
