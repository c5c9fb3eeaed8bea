#pragma once

// Giving a tensor other sizes while its elements keep their order.

#include <optional>

#include "tensorexpr/lowering/lowering.h"

namespace fusewire {

/// The strides with which `layout` can be viewed in as many elements of `sizes`, if there are any.
std::optional<Exprs> viewStrides(Assumptions& assume, const Layout& layout, const Exprs& sizes);

/// `Tensor.view`. One of `sizes` may be -1.
Tensor viewWithSizes(Assumptions& assume, const Tensor& self, const Exprs& sizes);

/// `Tensor.reshape`: a view if there is one, and else a contiguous copy.
Tensor reshaped(Lowering& lowering, const Tensor& self, const Exprs& sizes);

/// `torch.atleast_1d` and its kin, up to a `rank` of 3: `self` itself if it has that many
/// dimensions.
Tensor withRankAtLeast(Assumptions& assume, const Tensor& self, int64_t rank);

}  // namespace fusewire
