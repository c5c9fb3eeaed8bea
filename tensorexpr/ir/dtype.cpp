#include "tensorexpr/ir/dtype.h"

#include <array>

namespace fusewire {

std::string_view nameOf(DType dtype) {
  static constexpr std::array<std::string_view, 11> kNames = {
      "bool",    "uint8",    "int8",    "int16",   "int32", "int64",
      "float16", "bfloat16", "float32", "float64", "index"};
  return kNames.at(static_cast<size_t>(dtype));
}

}  // namespace fusewire
