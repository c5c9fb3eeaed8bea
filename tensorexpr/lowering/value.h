#pragma once

#include <string>
#include <variant>
#include <vector>

#include "tensorexpr/lowering/tensor.h"

namespace fusewire {

/// How a tensor that kernels know stands for one of a dtype that they do not.
enum class Encoding : uint8_t {
  Plain,
  Complex,    ///< Pairs of reals along a last dimension, as `view_as_real` gives them.
  Conjugate,  ///< Likewise, of the tensor that `conj` has made a view of.
  // Their bits, as `UInt8`:
  Float8E4M3,
  Float8E5M2,
};

/// What the result's sizes follow from, for weights that a quantised engine has packed.
struct PackedShape {
  struct Window {
    int64_t reach = 1;  ///< From its first tap to its last, inclusive.
    int64_t stride = 1;
    int64_t padding = 0;
  };

  int64_t features = 0;         ///< Of the result.
  std::vector<Window> windows;  ///< Of a convolution.
};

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
  /// A tensor that is quantised with one scale.
  struct Quantized {
    Tensor integers;
    Expr scale;
    Expr zeroPoint;
  };
  /// An input of the plan, which only a host call takes. No guard checks its shape.
  struct PackedWeights {
    size_t object = 0;  ///< Counts the inputs that are instances of classes.
    std::shared_ptr<const PackedShape> shape;
  };
  /// A complex or float8 tensor on the CPU. It is the same object wherever `plain` is.
  struct Encoded {
    Encoding encoding;
    Tensor plain;
  };
  /// A literal, as two `Float64`s.
  struct ComplexNumber {
    Expr real;
    Expr imaginary;
  };
  /// A nested tensor of sequences, of which each is the start of a row of `padded`.
  struct Nested {
    Tensor padded;     ///< [batch, positions, features], with zeros after each sequence.
    Tensor isPresent;  ///< [batch, positions]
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
  Value(PackedWeights weights) : contents_(std::move(weights)) {}
  Value(Encoded encoded) : contents_(std::move(encoded)) {}
  Value(ComplexNumber number) : contents_(std::move(number)) {}
  Value(Nested nested) : contents_(std::move(nested)) {}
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

  std::variant<None, Expr, Tensor, List, std::string, Device, Unsupported, Quantized, PackedWeights,
               Encoded, ComplexNumber, Nested>
      contents_;
};

}  // namespace fusewire
