#pragma once

// A depthwise convolution in channels-last, with vectors along the channels. A block of neighbours
// in a row keeps its sums in registers, so each input and each weight that is loaded serves several
// of them:
//
//     for each row of the result, in parallel:
//       for each block of the row:
//         for each vector of channels:
//           for each row of taps that is not padding:
//             sums[u] += input[u * stride + tap] * weight[tap]     unrolled over u and tap
//           for each u:
//             result[u] = epilogue(sums[u])
//
// Only the blocks at the ends of a row test for padding.

#include "loopnest/schedulers/common/scheduled_cluster.h"
#include "loopnest/target.h"

namespace fusewire {

/// Whether `scheduleDepthwise` takes `call`, and is faster than oneDNN.
bool suitsDepthwiseKernel(const LibraryCall& call, const Target& target);

/// For a stage whose call is `Library::Generated`. Its weights have the channels innermost.
ScheduledCluster scheduleDepthwise(const Stage& stage, const Target& target);

}  // namespace fusewire
