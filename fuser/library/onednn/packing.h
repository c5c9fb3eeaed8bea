#pragma once

// Constant weights, in the formats that oneDNN's kernels read fastest.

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
  const void* original = nullptr;
  int64_t version = 0;
  std::shared_ptr<const void> retained;
  dnnl::memory memory;
};

/// The copy of the weights at `original`, which is made if no plan has an up-to-date one.
std::shared_ptr<const PackedWeights> findOrPack(const ConstantWeights& weights, void* original,
                                                const Packing& packing, dnnl::stream& stream);

}  // namespace fusewire
