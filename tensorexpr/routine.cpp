#include "tensorexpr/routine.h"

#include <array>

namespace fusewire {

std::string nameOf(const Routine& routine) {
  constexpr std::array kPostOpNames = {"+add", "+multiply", "+hardswish", "+relu"};
  std::string name = routine.library == Library::OneDnn ? "onednn_" : "aten_";
  name += routine.sliding ? "convolution" : "matmul";
  if (routine.hasBias) {
    name += "+bias";
  }
  for (const PostOp op : routine.postOps) {
    name += kPostOpNames.at(static_cast<size_t>(op));
  }
  return name;
}

}  // namespace fusewire
