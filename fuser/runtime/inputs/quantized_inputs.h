#pragma once

// What planning needs to know of quantised tensors and of packed weights.

#include <ATen/core/ivalue.h>

#include <memory>
#include <optional>
#include <unordered_map>

#include "tensorexpr/lowering/level_trial.h"
#include "tensorexpr/lowering/value.h"
#include "tensorexpr/support/mutex.h"

namespace fusewire {

/// Nothing unless it is a CPU tensor with one scale.
std::optional<QuantizationParameters> findQuantization(const at::Tensor& tensor);

/// Only unpacking tells the sizes of weights, which is slow, so a group remembers them by their
/// address. Other weights may have taken that since, which costs a plan but no wrong result.
class PackedShapes {
 public:
  /// Null unless `object` is the weights of a linear layer, a convolution or an embedding.
  std::shared_ptr<const PackedShape> find(const c10::IValue& object);

 private:
  Mutex mutex_;
  std::unordered_map<const void*, std::shared_ptr<const PackedShape>> byAddress_;
};

}  // namespace fusewire
