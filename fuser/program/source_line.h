#pragma once

#include <compare>
#include <string>

namespace fusewire {

struct SourceLine {
  std::string file;
  size_t line = 0;
  std::string text;  ///< Of a traced operator, Python's whole stack.
  // Offsets in the file, where they are known. They tell apart the operators of one line.
  size_t begin = 0;
  size_t end = 0;

  auto operator<=>(const SourceLine&) const = default;
};

}  // namespace fusewire
