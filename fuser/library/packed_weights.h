#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace fusewire {

struct PackedWeights;

/// The packed copies of one call's weights. There is one unless some sizes need another format.
/// Calls that use the same weights share them, and they go when the last such plan does.
struct PackedWeightsSlot {
  using Copies = std::vector<std::shared_ptr<const PackedWeights>>;

  std::atomic<std::shared_ptr<const Copies>> copies;
};

/// Weights that are a constant of the graph, and so are packed ahead.
struct ConstantWeights {
  PackedWeightsSlot* slot = nullptr;
  int64_t version = 0;  ///< A write to the tensor changes it.
  /// Keeps the weights' memory allocated, so that their address stays theirs alone.
  std::function<std::shared_ptr<const void>()> retain;
};

}  // namespace fusewire
