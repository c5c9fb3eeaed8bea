#pragma once

#include <string>
#include <variant>
#include <vector>

#include "tensorexpr/lowering/tensor.h"

namespace fusewire {

/// What an operator takes or returns, as plain values.
///
/// A TorchScript int, float or bool is a uniform `Expr` of dtype `Index`, `Float64` or `Bool`.
/// Dtypes, layouts and memory formats are ints, numbered as in c10.
class Value {
 public:
  using List = std::vector<Value>;
  struct None {};
  /// Something that only ATen can work with, such as a sparse tensor.
  struct Unsupported {
    std::string what;
  };
  /// A tensor that is quantised with one scale. Only `dequantize` takes one.
  struct Quantized {
    Tensor integers;
    Expr scale;
    Expr zeroPoint;
  };

  Value() = default;

  // Implicit, so that a lowering returns what it has.
  // NOLINTBEGIN(google-explicit-constructor)
  Value(Expr scalar) : contents_(std::move(scalar)) {}
  Value(Tensor tensor) : contents_(std::move(tensor)) {}
  Value(List list) : contents_(std::move(list)) {}
  Value(std::string text) : contents_(std::move(text)) {}
  Value(Device device) : contents_(device) {}
  Value(Unsupported unsupported) : contents_(std::move(unsupported)) {}
  Value(Quantized quantized) : contents_(std::move(quantized)) {}
  // NOLINTEND(google-explicit-constructor)

  template <typename Kind>
  bool is() const {
    return std::holds_alternative<Kind>(contents_);
  }

  /// Throws a `Refusal` if it is of another kind.
  template <typename Kind>
  const Kind& as() const {
    if (!is<Kind>()) {
      refuse();
    }
    return std::get<Kind>(contents_);
  }

  /// Throws a `Refusal` if it is `Unsupported`.
  void requireSupported() const {
    if (is<Unsupported>()) {
      refuse();
    }
  }

 private:
  [[noreturn]] void refuse() const;

  std::variant<None, Expr, Tensor, List, std::string, Device, Unsupported, Quantized> contents_;
};

}  // namespace fusewire
