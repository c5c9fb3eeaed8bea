#pragma once

// Weights, in the formats that oneDNN's kernels read fastest.

#include "fuser/library/onednn/descriptors.h"

namespace fusewire {

/// From one layout of some weights to another. Equal ones are one object, which is never destroyed.
struct Packing {
  dnnl::memory::desc plain;
  dnnl::memory::desc packed;
};

const Packing& internPacking(const dnnl::memory::desc& plain, const dnnl::memory::desc& packed);

/// The formats to which weights of this layout have been packed so far, oldest first.
std::vector<dnnl::memory::desc> formatsInUse(const dnnl::memory::desc& plain);

struct PackedWeights {
  const Packing* packing = nullptr;
  const void* original = nullptr;  ///< Which part of the tensor it is.
  dnnl::memory memory;
};

/// The address of the copy of the weights at `original`, which is added to `known` if need be.
void* findOrPack(PackedCopies& known, void* original, const Packing& packing, dnnl::stream& stream);

}  // namespace fusewire
