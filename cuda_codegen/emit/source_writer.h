#pragma once

#include <string>

namespace fusewire::cuda {

/// Indented lines of C.
class SourceWriter {
 public:
  void line(const std::string& contents) {
    text_.append(2 * depth_, ' ').append(contents).append("\n");
  }

  /// Starts a braced block. `head` may be empty.
  void open(const std::string& head) {
    line(head.empty() ? "{" : head + " {");
    ++depth_;
  }

  void close() {
    --depth_;
    line("}");
  }

  /// Declares a variable of a new name, and returns the name.
  std::string define(const std::string& type, const std::string& initialiser) {
    std::string name = "t" + std::to_string(temporaries_++);
    line(type + " " + name + " = " + initialiser + ";");
    return name;
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  size_t depth_ = 0;
  int temporaries_ = 0;
};

}  // namespace fusewire::cuda
