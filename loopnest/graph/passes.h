#pragma once

// The passes over stages, in their order.

#include <vector>

#include "loopnest/schedule_options.h"
#include "tensorexpr/analysis/assumptions.h"
#include "tensorexpr/ir/control_flow.h"

namespace fusewire {

using Stages = std::vector<Stage>;

/// Has a scatter go straight into an input, where that would be copied, scattered into and copied
/// back, and nothing else reads what it held. It drops the stage that copies back. `seenByHost` has
/// the outputs, and the stages and inputs that controls read.
Stages scatterInPlace(Stages stages, const BufferNames& seenByHost, const Controls& controls);

/// Decides who computes each contraction and each attention: generated code or a library. It
/// stays what it is only if a scheduler takes it as it is. Any other becomes a reduction or an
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

/// On a GPU, has the readers of a small map read an earlier one that is equal. Each layer of a
/// model may work out the same mask, and each launch counts.
Stages shareEqualStages(Stages stages, const BufferNames& outputs, const ScheduleOptions& options,
                        const Assumptions& assume);

/// On a GPU, moves to the front the small stages that follow from weights alone, such as their
/// copies in another layout. There alike ones share a kernel, and run beside the first layers.
Stages hoistWeights(Stages stages, const ScheduleOptions& options, const Assumptions& assume);

/// Has the first of a GPU's `RngCall::Reserve`s reserve for those that follow it as well, up to any
/// other draw. They become maps that add to its offset.
Stages mergeReservations(Stages stages);

/// On a GPU, moves small draws of random numbers to the front, in their order. No CUDA graph can
/// hold a draw, so each would otherwise end one.
Stages hoistDraws(Stages stages, const ScheduleOptions& options, const Assumptions& assume);

}  // namespace fusewire
