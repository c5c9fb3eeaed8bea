#pragma once

#include <string>

namespace fusewire {

struct SourceLine {
  std::string file;
  size_t line = 0;
  std::string text;  ///< Of a traced operator, Python's whole stack.
};

}  // namespace fusewire
