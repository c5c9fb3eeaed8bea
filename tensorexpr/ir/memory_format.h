#pragma once

// How eager classifies layouts and picks strides. A dimension order lists the innermost first.

#include <span>
#include <vector>

#include "tensorexpr/analysis/assumptions.h"
#include "tensorexpr/ir/layout.h"

namespace fusewire {

/// Numbered as in c10.
enum class MemoryFormat : uint8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };

/// Whether any of `sizes` is 0.
bool hasNoElements(Assumptions& assume, const Exprs& sizes);

/// `Tensor.is_contiguous`, which ignores the strides of dimensions of size 1.
bool isContiguous(Assumptions& assume, const Layout& layout,
                  MemoryFormat format = MemoryFormat::Contiguous);

/// Whether the layout is contiguous in some order of its dimensions.
bool isNonOverlappingAndDense(Assumptions& assume, const Layout& layout);

/// Whether each stride steps over all the dimensions with smaller ones, so no elements overlap.
bool isNested(Assumptions& assume, const Layout& layout);

/// `suggest_memory_format`: channels-last if the strides are in that order, with gaps or without.
MemoryFormat suggestedFormat(Assumptions& assume, const Layout& layout);

/// The order in which eager lays out a result of these `sizes`, given its operands' strides. The
/// first operand that tells two dimensions apart decides, and a stride of 0 tells nothing.
std::vector<int64_t> orderByStrides(Assumptions& assume, const Exprs& sizes,
                                    std::span<const Exprs> operandStrides);

/// The strides of `torch.empty(sizes, memory_format=format)`. Refuses a format that does not suit.
Exprs stridesFor(Assumptions& assume, const Exprs& sizes,
                 MemoryFormat format = MemoryFormat::Contiguous);

/// The strides of `torch.empty_like(tensor, memory_format=format)`.
Exprs stridesLike(Assumptions& assume, const Layout& layout,
                  MemoryFormat format = MemoryFormat::Preserve);

}  // namespace fusewire
