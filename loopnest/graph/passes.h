#pragma once

// The passes over stages, in their order.

#include <vector>

#include "loopnest/schedule_options.h"
#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

using Stages = std::vector<Stage>;

/// Decides who computes each contraction and each attention: generated code, oneDNN or ATen. A
/// contraction stays one only if a scheduler takes it as it is. Any other becomes a reduction or an
/// extern stage.
///
/// The operands of what is left are copies in the layouts that it would like, and its result is
/// copied to eager's layout. Clustering drops most of those copies.
Stages selectImplementations(Stages stages, const ScheduleOptions& options, Assumptions& assume);

/// Lays each stage out as the images that it follows from are: a convolution's result, or an input.
/// So a network converts to channels-last once and back once. Operands, and the outputs that users
/// see, keep their strides.
Stages followLayouts(Stages stages, const BufferNames& outputs, const ScheduleOptions& options,
                     const Assumptions& assume);

}  // namespace fusewire
