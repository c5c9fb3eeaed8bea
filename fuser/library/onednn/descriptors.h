#pragma once

// A call in oneDNN's terms.

#include <oneapi/dnnl/dnnl.hpp>

#include "fuser/library/onednn.h"

namespace fusewire {

const dnnl::engine& cpuEngine();

bool cpuHas(dnnl::cpu_isa instructions);

/// The layouts in which a call has its arrays.
struct Descriptors {
  /// For a convolution, of only `images` of its batch.
  Descriptors(const OneDnnCall& call, int64_t images);

  /// The operands in order, then the result.
  std::vector<dnnl::memory::desc> layouts;
  std::vector<int> roles;  ///< The `DNNL_ARG_` of each.

 private:
  void describeGradient(const OneDnnCall& call, const ConvParams& conv);
};

/// The best kernel for `call` that takes these `layouts`, of which some may be left open. It is
/// empty if there is none.
dnnl::primitive_desc findKernel(const OneDnnCall& call,
                                const std::vector<dnnl::memory::desc>& layouts);

/// Whether `kernel` exists, and is not one of the plain loops that oneDNN keeps for reference.
bool isFast(const dnnl::primitive_desc& kernel);

/// `layout`, with its format left to the kernel.
dnnl::memory::desc inAnyFormat(const dnnl::memory::desc& layout, dnnl::memory::data_type dtype);

}  // namespace fusewire
