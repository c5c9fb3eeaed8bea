#include "fuser/program/type.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace fusewire {

bool Type::holdsTensors() const {
  return is(Kind::Tensor) || std::ranges::any_of(items, &Type::holdsTensors);
}

std::string toString(const Type& type) {
  constexpr std::array kNames = {"Tensor", "int",  "float",    "bool", "Scalar", "str",
                                 "Device", "None", "Optional", "List", "Tuple",  "object"};
  const char* name = kNames.at(static_cast<size_t>(type.kind));
  std::vector<std::string> items;
  for (const Type& item : type.items) {
    items.push_back(toString(item));
  }
  return items.empty() ? name : fmt::format("{}[{}]", name, fmt::join(items, ", "));
}

}  // namespace fusewire
