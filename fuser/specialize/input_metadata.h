#pragma once

// The inputs of one call, in plain values. A plan serves the calls that have its signature and
// whose numbers meet its assumptions.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tensorexpr/lowering/lowering.h"
#include "tensorexpr/lowering/value.h"

namespace fusewire {

/// Why only ATen can work with a value.
enum class FallbackReason : uint8_t { Type, Dtype, Device, TensorKind, Gradient, Memory };

/// Where a value comes from, and so how much it is likely to change from call to call.
enum class Origin : uint8_t { Argument, Attribute, Constant };

/// A fact on which only speed depends. It sets no two signatures apart.
struct Hint {
  bool holds = false;

  bool operator==(const Hint& /*other*/) const { return true; }
};

/// One item of a signature: the part of a value that no plan can leave open.
struct Token {
  enum class Kind : uint8_t {
    None,
    Number,     ///< Has one number.
    Tensor,     ///< Has a `rank`, and the numbers of `TensorNumbers`.
    List,       ///< The next `length` tokens are its items: numbers or tensors.
    String,     ///< The next `length` tokens are its characters.
    Character,  ///< Has a `character`.
    Device,
    Quantized,    ///< The next tokens are its integers, its scale and its zero point.
    Object,       ///< An instance of a class.
    Unsupported,  ///< Has a `reason`.
  };

  Kind kind = Kind::None;
  DType dtype = DType::Index;
  bool isWrappedNumber = false;
  bool needsGradient = false;
  bool isConstant = false;   ///< Of the graph.
  bool isAttribute = false;  ///< Such as a weight. It may change, but its sizes rarely do.
  Hint isPrivate;            ///< See private_weights.h. Only a snapshot has it.
  char character = 0;
  Encoding encoding = Encoding::Plain;  ///< The rest describes the plain tensor.
  FallbackReason reason = FallbackReason::Type;
  Device device;
  int32_t rank = 0;
  int32_t length = 0;

  /// A 0-dim CPU tensor is passed to kernels by value.
  bool hasHostValue() const { return rank == 0 && device.isCpu(); }

  Token from(Origin origin) const {
    Token token = *this;
    token.isConstant = origin == Origin::Constant;
    token.isAttribute = origin == Origin::Attribute;
    return token;
  }

  bool operator==(const Token&) const = default;
};

/// Where a tensor's numbers are, in the order in which they are described.
struct TensorNumbers {
  size_t first = 0;
  size_t rank = 0;

  size_t size(size_t dim) const { return first + dim; }
  size_t stride(size_t dim) const { return first + rank + dim; }
  size_t offset() const { return first + 2 * rank; }
  /// The address of its first element, modulo `kTrackedAlignment`.
  size_t misalignment() const { return offset() + 1; }
  /// 0 unless the tensor has a host value.
  size_t hostValue() const { return offset() + 2; }
  size_t end() const { return offset() + 3; }
};

struct Signature {
  GlobalState globalState;
  std::vector<Token> tokens;

  bool startsWith(const Signature& prefix) const {
    return prefix.globalState == globalState && prefix.tokens.size() <= tokens.size() &&
           std::equal(prefix.tokens.begin(), prefix.tokens.end(), tokens.begin());
  }
};

struct InputMetadata {
  struct Input {
    uint32_t key = 0;  ///< The same in all plans of a group, whatever else they look at.
    uint32_t firstNumber = 0;
  };

  /// The first number is how many threads a CPU kernel would get. The inputs' numbers follow.
  static constexpr size_t kThreads = 0;
  static constexpr size_t kFirstOfInputs = 1;

  Signature signature;
  std::vector<Scalar> numbers;
  std::vector<Input> inputs;
  /// One for each `Object` token, which may be null. Only a snapshot has them.
  std::vector<std::shared_ptr<const PackedShape>> packedShapes;
};

}  // namespace fusewire
