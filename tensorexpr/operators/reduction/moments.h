#pragma once

#include "tensorexpr/operators/reduction/rows.h"

namespace fusewire {

/// Of each row.
struct Moments {
  Tensor mean;
  Tensor squaredDeviations;  ///< Their sum, about the mean.
};

/// The moments of `value`, computed in `mathType`. A large mean costs them no accuracy.
Moments momentsOf(const Rows& rows, DType mathType, const Formula& value);

}  // namespace fusewire
