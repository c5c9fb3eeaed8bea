#pragma once

// Lowering surrounds each library call with copies, which state the layouts that it needs and that
// eager gives. These passes remove most of them, in this order.

#include <vector>

#include "loopnest/buffer_names.h"
#include "loopnest/target.h"
#include "tensorexpr/analysis/assumptions.h"
#include "tensorexpr/ir/stage.h"

namespace fusewire {

using Stages = std::vector<Stage>;

/// Takes from oneDNN the depthwise convolutions that our own kernel does faster.
Stages generateDepthwise(Stages stages, const TargetOf& targetOf);

/// Lays each stage out as the convolution that it follows from is, so that a network converts to
/// channels-last once and back once. Outputs and the operands of calls keep their strides.
Stages followLayouts(Stages stages, const BufferNames& outputs, const Assumptions& assume);

/// Has each call write straight into the copy of its result, and has oneDNN do the pointwise work
/// after it, where that leaves no pass over the result. A generated kernel does any such work.
///
///     t0 = conv(x, w)
///     t1[i] = t0[i]
///     t2[i] = t1[i] + y[i]     ->     t2 = conv+add(x, w, y)
Stages fuseEpilogues(Stages stages, const BufferNames& outputs, bool relaxed);

/// Has each call read what its operands are copies of, where the library takes that layout.
Stages readOperandsInPlace(Stages stages, const BufferNames& outputs, Assumptions& assume);

}  // namespace fusewire
