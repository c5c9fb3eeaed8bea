#pragma once

// Which of oneDNN's kernels runs a call. Packed weights must serve other sizes too, so this
// settles their format as far as oneDNN lets it.

#include "fuser/library/onednn/descriptors.h"

namespace fusewire {

/// How much of the result's first dimension one run of the kernel covers: a divisor of it.
///
/// A convolution's kernel picks the weights' format by the batch size, and takes no other. So
/// packed weights get the format for one image, and a batch that wants another runs in parts.
int64_t imagesPerRun(const OneDnnCall& call);

/// It may take some arrays in other layouts than these.
dnnl::primitive_desc chooseKernel(const OneDnnCall& call, std::vector<dnnl::memory::desc> layouts);

}  // namespace fusewire
