#pragma once

#include <vector>

#include "tensorexpr/lowering/call.h"

namespace fusewire {

/// Normalises a batch with its own statistics over `dims`, and parameters for each channel.
/// Returns the output, which has these `strides`, and the statistics. Refuses running statistics,
/// which eager would update.
Value::List normaliseChannels(Call& call, const std::vector<int64_t>& dims, Exprs strides);

}  // namespace fusewire
