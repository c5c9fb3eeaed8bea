#pragma once

// Which elements of an operator's result depend on an element of its input, along one dimension.

#include <functional>
#include <vector>

#include "tensorexpr/analysis/assumptions.h"

namespace fusewire {

/// A candidate. Its `index` is within the result even if it is not reached.
struct Reached {
  Expr index;
  Expr isReached;
};

/// From an index of the input to all candidates, in rising order. The functions that make one
/// refuse if there would be too many to write out.
using Reach = std::function<std::vector<Reached>(const Expr& index)>;

/// The windows of a pooling that span `length` elements each.
Reach slidingReach(const Expr& windows, int64_t length, int64_t stride, int64_t padding);

/// The windows of an adaptive pooling of `size` elements.
Reach adaptiveReach(Assumptions& assume, const Expr& size, const Expr& windows);

/// Each element is repeated `factor` times.
Reach repeatingReach(int64_t factor);

/// `size` elements are padded with their mirror images, by less than `size` on each side.
Reach reflectingReach(const Expr& size, int64_t before, int64_t after);

}  // namespace fusewire
