#pragma once

// What one of eager's quantised pointwise operators gives for every possible element.

#include <string>
#include <vector>

#include "tensorexpr/ir/scalar.h"

namespace fusewire {

/// Of a dtype of one byte.
constexpr size_t kLevelCount = 256;

struct QuantizationParameters {
  double scale = 1;
  int64_t zeroPoint = 0;
};

/// A call whose one or two tensors come before its numbers.
struct LevelQuestion {
  struct Number {
    DType dtype = DType::Index;
    Scalar value;
  };

  std::string name;  ///< The overload is the one without a name.
  DType dtype = DType::UInt8;
  std::vector<QuantizationParameters> operands;
  std::vector<Number> numbers;
  int engine = 0;  ///< See `GlobalState::quantizedEngine`.
};

struct LevelTable {
  QuantizationParameters parameters;
  /// The result's bytes, by the first operand's byte plus `kLevelCount` times the second's. Empty
  /// if they also depend on an element's position, or on the tensors' sizes.
  std::vector<uint8_t> bytes;
};

}  // namespace fusewire
