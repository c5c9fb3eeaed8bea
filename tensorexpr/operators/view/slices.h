#pragma once

// Views of a part of one dimension, which is counted from the front.

#include "tensorexpr/lowering/call.h"

namespace fusewire {

/// `length` elements from `start` on, `step` apart. The caller knows that they exist.
Tensor narrowed(const Tensor& self, int64_t dim, const Expr& start, const Expr& length,
                const Expr& step);
Tensor narrowed(const Tensor& self, int64_t dim, const Expr& start, const Expr& length);

/// As Python slices: positions may count from the back, and are clamped. `step` is positive.
Tensor sliced(Assumptions& assume, const Tensor& self, int64_t dim, const Expr& start,
              const Expr& end, const Expr& step);

/// The result lacks `dim`. The caller knows that `index` is in range.
Tensor selected(const Tensor& self, int64_t dim, const Expr& index);

/// The argument `dim` of `self`. Unlike `Call::dim`, it refuses a 0-dim tensor.
int64_t existingDim(Call& call, const Tensor& self);

}  // namespace fusewire
