#pragma once

// The centre of a row of floats, about which its deviations are summed.
//
// A row's plain sum may overflow where its mean does not. And a huge centre that is off by one
// rounding leaves deviations whose squares overflow, even if all elements are equal. Powers of two
// avoid both, and change no bit of an ordinary row's results.

#include "tensorexpr/ir/expr.h"

namespace fusewire {

/// `value`, scaled so that the sum of a row's terms is finite if they all are.
Expr centreTerm(const Expr& value);

/// The mean of `count` values, from the sum of their `centreTerm`s.
Expr centreOf(const Expr& sumOfTerms, const Expr& count);

/// What deviations from `centre` are multiplied by before they are squared. It is 1 unless the
/// centre is huge.
Expr deviationScale(const Expr& centre);

}  // namespace fusewire
