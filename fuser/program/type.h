#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace fusewire {

/// What a value of a program is. A tensor's dtype and sizes are no part of it: each call has its
/// own.
struct Type {
  enum class Kind : uint8_t {
    Tensor,
    Int,
    Float,
    Bool,
    Number,  ///< Any of the three before it, or a complex number.
    String,
    Device,
    None,
    Optional,
    List,
    Tuple,
    Other,  ///< Such as an instance of a class.
  };

  Kind kind = Kind::Other;
  std::vector<Type> items;  ///< Of an `Optional`, a `List` or a `Tuple`.

  bool is(Kind other) const { return kind == other; }
  bool holdsTensors() const;
};

/// As Python's annotations spell it.
std::string toString(const Type& type);

}  // namespace fusewire
